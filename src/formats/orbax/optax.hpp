/// Sorts the leaves of a training state into the model, the optimizer's slots and the rest.
#pragma once

#include "formats/orbax/tree.hpp"
#include "source/read_options.hpp"

namespace reshard::orbax {

/// Where no tree of a JAX job is known, we write a slot as `opt_state.slots.SLOT.PARAMETER`.
inline constexpr const char* own_slots_key = "slots";

[[nodiscard]] bool is_of_optimizer(const Leaf& leaf, const ReadOptions& options);

/// Notes in each leaf's `about` which tensor or slot it has become.
void sort_leaves(std::vector<Leaf>& leaves, const ReadOptions& options, Checkpoint& checkpoint);

}  // namespace reshard::orbax
