/// FSDP1's local state dict, in which only the flat parameters say that they are shards.
#pragma once

#include "pytorch/joined_tree.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::per_rank {

/// The plain tensors that are slices: the optimizer's state for each flat parameter, and with `use_orig_params` the
/// parameters that `shapes` lists.
[[nodiscard]] SlicedLeaves slices_of_local_state(const ShardSet& shards, const TreePlaces& places, const Value& shapes);

}  // namespace reshard::per_rank
