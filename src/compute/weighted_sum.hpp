/// Element by element, in float64 and in the order of the terms.
#pragma once

#include "compute/formula.hpp"

namespace reshard {

struct Term {
  Tensor tensor;
  double weight = 1;
};

/// The sum over the divisor, named and typed as `like`. The terms must be castable, and have its shape.
[[nodiscard]] Tensor weighted_sum(const Tensor& like, std::vector<Term> terms, double divisor,
                                  const Computer& computer);

}  // namespace reshard
