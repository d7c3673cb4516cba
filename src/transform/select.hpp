/// Choosing and casting tensors. These rewrite the description, and move no data.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

/// Keeps the model with the files that describe it, or the optimizer alone. Throws if the source lacks that part.
void keep_only(Checkpoint& checkpoint, Parts parts);

/// Casts the model's floating tensors of 16 bits or more. Optimizer state is never cast.
void cast_model(Checkpoint& checkpoint, DType dtype);

}  // namespace reshard
