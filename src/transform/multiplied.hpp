/// A tensor times a number, computed when its bytes are needed.
#pragma once

#include "model/tensor.hpp"

namespace reshard {

/// The product is taken in float32, and rounded once to the tensor's dtype. Its pieces keep the order of the stored
/// bytes, so a transposed tensor is read as fast as before.
[[nodiscard]] Tensor multiplied(const Tensor& tensor, float factor, Catalog& catalog);

}  // namespace reshard
