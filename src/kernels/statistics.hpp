/// What a run of values adds up to. The sums have a fixed order, so all instruction sets give the same.
#pragma once

#include <cmath>
#include <string_view>

#include "base/arithmetic.hpp"
#include "kernels/isa.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// The first four are over the finite values, in float64.
struct Sums {
  double least = HUGE_VAL;
  double greatest = -HUGE_VAL;
  double sum = 0;
  double squares = 0;
  int64_t finite = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t zeros = 0;
};

/// The real types that hold one value in each element.
[[nodiscard]] inline bool has_sums(DType dtype) { return is_castable(dtype) || is_float8(dtype) || is_integral(dtype); }

[[nodiscard]] Sums sums_of(DType dtype, std::string_view bytes, Isa isa = best_isa());

}  // namespace reshard
