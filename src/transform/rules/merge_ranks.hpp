/// A rule's `split`, from the slices of tensor-parallel ranks to whole tensors.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard {

/// Joins the checkpoints of tensor-parallel ranks 0, 1, ... Further models and optimizers are joined like the main
/// ones, if all parts are `wanted`. The groups and all other state are the first's, and a note names what differs.
[[nodiscard]] Checkpoint merge_ranks(std::vector<Checkpoint> ranks, const Rules& rules, Parts wanted, Catalog& catalog);

}  // namespace reshard
