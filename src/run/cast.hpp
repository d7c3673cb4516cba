/// Conversions between floating types, with torch's results: round to nearest, ties to even, through float32.
#pragma once

#include "base/arithmetic.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// Converts `count` elements between two castable types. The buffers need no alignment and must not overlap.
void cast_elements(DType from, const char* source, DType to, char* target, int64_t count);

}  // namespace reshard
