/// Tensors whose elements are computed from the same elements of others, when their bytes are needed.
#pragma once

#include <span>

#include "model/tensor.hpp"

namespace reshard {

/// Given `count` elements of each operand, in the dtype that those are stored in.
using ElementFunction = void (*)(std::span<const char* const> operands, char* into, size_t count);

/// Named as the first operand. All must have one shape, and must not have been cast.
[[nodiscard]] Tensor computed(std::span<const Tensor> operands, DType dtype, ElementFunction function,
                              Catalog& catalog);

/// Or minus one. The sum is taken in float32, and rounded once to the tensor's dtype.
[[nodiscard]] Tensor plus_one(const Tensor& tensor, bool is_minus, Catalog& catalog);

/// Takes one position along `axis` from each in turn. A piece cannot fill every other row, and one for each row would
/// be millions for the experts of a large model. Both must have one shape and dtype.
[[nodiscard]] Tensor alternate(const Tensor& even, const Tensor& odd, size_t axis, Catalog& catalog);

}  // namespace reshard
