/// `shard_metadata`, which says what each shard is a part of.
///
///     shard_info    {unit: {leaf: {"_orig_size": shape, "_orig_name": name}}}     a shard's key is "unit.leaf"
///     flatten_info  {"unit._orig_name": (names, shapes, numels)}                  the members of a flat parameter
///     buffer_info, world_size, rank
#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard::xla_fsdp {

/// What FSDP cuts into shards: one of the model's parameters, or a flat concatenation of several.
struct Sharded {
  struct Original {
    std::string name;  ///< The model's own.
    Dims shape;
  };

  std::string key;  ///< Without the `outer` prefix.
  Dims shape;
  std::vector<Original> members;
  bool is_flat = false;

  /// The shape of each of `world` shards.
  [[nodiscard]] Dims shard_shape(int64_t world, int64_t size_multiple, bool by_rows) const;
};

/// In the order of the model's keys. Throws if the members of a flat parameter do not add up to it.
[[nodiscard]] std::vector<Sharded> sharded_parameters(const Value& metadata);

[[nodiscard]] bool is_shard_key(const std::string& key);

/// The `native` of a job that wraps the whole model as one unit and does not flatten it.
[[nodiscard]] Value default_native(const Checkpoint& checkpoint, Notes& notes);

}  // namespace reshard::xla_fsdp
