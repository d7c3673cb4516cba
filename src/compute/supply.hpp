/// Completes a checkpoint that lacks a part of its model, such as a frozen tower.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

/// Adds the tensors of `base` that the checkpoint lacks, and lists them. Throws if the two are different models.
void supply_from(Checkpoint& checkpoint, Checkpoint base, Catalog& catalog);

}  // namespace reshard
