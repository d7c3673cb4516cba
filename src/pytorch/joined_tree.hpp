/// Puts the ShardedTensors and DTensors of one file per rank together.
#pragma once

#include <map>

#include "pytorch/shard_set.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {

/// For some plain 1-D tensors of the common tree, by their positions: the length of the whole, of which each rank has
/// the next slice. Whatever follows that is padding.
using SlicedLeaves = std::map<size_t, int64_t>;

/// The common tree with whole tensors. Any other plain tensor in it is one that every rank has a copy of.
[[nodiscard]] TensorTree join_shards(const ShardSet& shards, const SlicedLeaves& sliced = {});

}  // namespace reshard
