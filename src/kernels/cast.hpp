/// Conversions between floating types, with torch's results: round to nearest, ties to even, through float32.
#pragma once

#include "base/arithmetic.hpp"
#include "kernels/isa.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// Converts `count` elements of a castable or 8-bit floating type to a castable one.
/// The buffers need no alignment and must not overlap.
void cast_elements(DType from, const char* source, DType to, char* target, int64_t count, Isa isa = best_isa());

/// How many of the finite values of such a cast have become infinite.
[[nodiscard]] int64_t count_overflows(DType from, const char* source, DType to, const char* target, int64_t count);

}  // namespace reshard
