/// Finds the files of an XLA FSDP checkpoint, and checks that they are one whole set.
#pragma once

#include <memory>

#include "formats/format.hpp"
#include "formats/xla_fsdp/metadata.hpp"
#include "pytorch/shard_set.hpp"

namespace reshard::xla_fsdp {

/// Either may be null. They are one set if each rank saved both parts in one file.
struct ShardFiles {
  std::shared_ptr<const ShardSet> model;
  std::shared_ptr<const ShardSet> optimizer;
};

[[nodiscard]] bool has_shard_files(Source& source, Parts parts);
/// Throws unless the files make whole sets.
[[nodiscard]] ShardFiles open_shard_files(Source& source, Parts parts);

/// The members of `sharded`, put together from each file's shard: of the weights, or of one slot of their state.
[[nodiscard]] std::vector<Tensor> assemble(const ShardSet& files, const Value& shard, const Sharded& sharded,
                                           const std::string& slot);

/// Whether shards of this shape can hold `sharded`.
[[nodiscard]] bool can_hold(const Dims& shard_shape, int64_t world, const Sharded& sharded);

}  // namespace reshard::xla_fsdp
