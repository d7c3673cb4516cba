/// The arithmetic of computed weights. Each operation rounds as IEEE 754 says and has a fixed place in the order, so
/// all instruction sets give the same bytes. Processors differ in the NaNs that they make, so all become the same one.
///
/// Results are bfloat16 or float32, which is rounded to nearest. Stored values need no alignment.
#pragma once

#include <cstdint>
#include <span>

#include "base/arithmetic.hpp"
#include "kernels/isa.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// Where a kernel stores its values.
struct Results {
  DType dtype;
  char* bytes;
  int64_t count;
};

/// From a castable or 8-bit floating type.
void to_floats(DType from, const char* source, std::span<float> values, Isa isa = best_isa());

/// Each of `factors` is for a run of values. The first value lies at `first`, counted from the start of the first run.
struct RunFactors {
  const float* factors;
  int64_t first;
  int64_t run;
};

/// Multiplies values of an 8-bit floating type, or of float32. The values of `float4_e2m1fn_x2` lie two in a byte, the
/// low half first, and `source` is the byte that has the value `by.first`.
void scale_values(DType from, const char* source, RunFactors by, Results results, Isa isa = best_isa());

/// Value i is the 4-bit float in one `quarter` of the 16-bit word i, times 2 to the power of `exponents[i] - 127`.
void decode_mxfp4(const char* words, int64_t quarter, const char* exponents, Results results, Isa isa = best_isa());

struct Summand {
  DType dtype;  ///< A castable one.
  const char* bytes;
  double weight;
};

/// Sums in float64, in the order given, and divides. These results may also be float64.
void divide_weighted_sum(std::span<const Summand> summands, double divisor, Results results, Isa isa = best_isa());

}  // namespace reshard
