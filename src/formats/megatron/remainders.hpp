/// Megatron's precision-aware optimizer keeps no master weights, but only their low 16 bits as signed numbers:
///
///     bits of the master = (bits of the bfloat16 weight << 16) + remainder
///
/// Flat buckets store the remainders as int16, and the other layouts store the same numbers as float32.
#pragma once

#include "model/tensor.hpp"

namespace reshard::megatron {

[[nodiscard]] Tensor master_from(const Tensor& weight, const Tensor& remainder, Catalog& catalog);
/// The two halves of a float32 master. Unlike a cast, this weight rounds ties up.
[[nodiscard]] Tensor weight_of(const Tensor& master, Catalog& catalog);
[[nodiscard]] Tensor remainder_of(const Tensor& master, DType stored, Catalog& catalog);

}  // namespace reshard::megatron
