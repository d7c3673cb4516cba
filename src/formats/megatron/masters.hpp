/// The master weights, which are a slot of the optimizer in Megatron's files, and the model's values in a checkpoint.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::megatron {

/// Throws if a sample of the masters is not like the weights.
void check_masters(const Checkpoint& checkpoint, Source& source);

/// Makes the masters the model's values, and the weights its working copies.
void promote_masters(Checkpoint& checkpoint);
/// The reverse. A weight without a working copy is cast from its master.
void demote_masters(Checkpoint& checkpoint, bool optimizer_has_masters);

}  // namespace reshard::megatron
