/// What the readers of ZeRO's files and of Universal Checkpoints share.
#pragma once

#include "formats/shared/zero/geometry.hpp"
#include "model/checkpoint.hpp"

namespace reshard::zero {

/// Fills the optimizer's groups, and `native`'s account of them. `flats` has the members of each flat tensor, and
/// `param_groups`, whose tensors are attached, says which of those each group has. It is None for elastic state.
/// `mapped` has each group's keys in the order of `param_slice_mappings`, if the files have those.
void take_groups(Checkpoint& checkpoint, const std::vector<std::vector<FlatParameter>>& flats,
                 const Value& param_groups, const std::vector<std::vector<std::string>>& mapped, Catalog& catalog);

/// Keeps the wrapper's dict, whose tensors are attached or gone, in `native`, and a dynamic loss scale in the state.
void take_wrapper(Checkpoint& checkpoint, const Value& wrapper);

}  // namespace reshard::zero
