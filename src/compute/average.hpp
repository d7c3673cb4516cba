/// The weighted mean of several checkpoints of one model, whatever their formats.
#pragma once

#include "compute/formula.hpp"
#include "model/checkpoint.hpp"

namespace reshard {

struct Averaged {
  Checkpoint* checkpoint;
  std::string label;  ///< For errors.
  double weight = 1;
};

/// The last one becomes the sum over the divisor. It also supplies all that is not a floating tensor.
void average_into_last(std::span<const Averaged> sources, double divisor, const Computer& computer,
                       const AreEqual& are_equal);

}  // namespace reshard
