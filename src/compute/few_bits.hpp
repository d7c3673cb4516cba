/// The values of weights that are stored in 8 or 4 bits. Each is multiplied by its scale in float32.
#pragma once

#include "compute/formula.hpp"

namespace reshard {

/// How many rows and columns share a scale. The last block along either may be short.
struct ScaleBlock {
  int64_t rows;
  int64_t columns;
};

/// `codes` is a stack of matrices, [count, rows, columns], of an 8-bit floating type, or of any other type of one byte
/// with two 4-bit values in each. `scales` is [count, blocks down, blocks across], and holds exponents if its type has
/// one byte. The result has the name, dtype and shape of `like`.
[[nodiscard]] Tensor scaled_codes(const Tensor& like, Tensor codes, Tensor scales, ScaleBlock block,
                                  const Computer& computer);

/// `blocks` is [experts, out, in / 32, 16] and `exponents` is [experts, out, in / 32], but `like` is [experts, in,
/// out].
[[nodiscard]] Tensor mxfp4_experts(const Tensor& like, Tensor blocks, Tensor exponents, const Computer& computer);

}  // namespace reshard
