/// Puts the ShardedTensors and DTensors of one file per rank together.
#pragma once

#include "pytorch/shard_set.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {

/// The common tree with whole tensors. A plain tensor in it is one that every rank has a copy of.
[[nodiscard]] TensorTree join_shards(const ShardSet& shards);

}  // namespace reshard
