/// Reads the fp32 master weights and the optimizer's state out of DeepSpeed's flat tensors.
#pragma once

#include "formats/shared/zero/geometry.hpp"
#include "pytorch/shard_set.hpp"

namespace reshard::zero {

/// By their keys in the module.
using Masters = std::unordered_map<std::string, Tensor>;

/// The parameters that `leaf`, a flat tensor of the common tree, holds across the ranks.
[[nodiscard]] std::vector<Tensor> unflatten(const ShardSet& shards, const Value& leaf,
                                            std::span<const FlatParameter> members, bool is_stage_3);

/// `wrapper` is the dict of DeepSpeed's optimizer, and `shapes` the `param_shapes`. Both functions fill the
/// checkpoint's optimizer, and the entries of its `native` that concern it. `holders_of` gives the ranks that
/// a flat tensor is cut over, if those are not all.
[[nodiscard]] Masters read_partitions(const ShardSet& shards, const Value& wrapper, const Value& shapes,
                                      Checkpoint& checkpoint, Catalog& catalog,
                                      const std::function<const ShardSet&(size_t)>& holders_of = nullptr);
/// A Universal Checkpoint has one folder for each parameter, with one file for each slot.
[[nodiscard]] Masters read_universal(Source& source, const std::string& folder, const Value& shapes,
                                     Checkpoint& checkpoint);

}  // namespace reshard::zero
