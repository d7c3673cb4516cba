/// Choosing and casting tensors. This rewrites the description, and moves no data.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

struct Selection {
  /// The model comes with the files that describe it, and the optimizer alone.
  Parts parts = Parts::all;
  /// For the model's floating tensors of 16 bits or more. Optimizer state is never cast.
  std::optional<DType> dtype;
};

/// Throws if the checkpoint lacks what is asked for.
void select(const Selection& selection, Checkpoint& checkpoint);

/// What differs from the defaults, under the names of the command's options.
[[nodiscard]] Value to_value(const Selection& selection);

}  // namespace reshard
