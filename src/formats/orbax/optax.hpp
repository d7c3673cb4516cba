/// Sorts the leaves of a training state into the model, the optimizer's slots and the rest.
#pragma once

#include "formats/orbax/tree.hpp"

namespace reshard::orbax {

[[nodiscard]] bool is_of_optimizer(const Leaf& leaf);

void sort_leaves(const std::vector<Leaf>& leaves, Checkpoint& checkpoint);

}  // namespace reshard::orbax
