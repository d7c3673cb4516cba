/// The arithmetic of computed weights. Each operation rounds as IEEE 754 says and has a fixed place in the order, so
/// all instruction sets give the same bytes. Stored values need no alignment.
#pragma once

#include <cstdint>
#include <span>

#include "base/arithmetic.hpp"
#include "kernels/isa.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// From a castable or 8-bit floating type.
void to_floats(DType from, const char* source, std::span<float> values, Isa isa = best_isa());
/// To float32 or bfloat16. Processors differ in the NaNs that they make, so all become the same one.
void store_floats(std::span<const float> values, DType to, char* target, Isa isa = best_isa());

/// Multiplies value i by `factors[(first + i) / run]`.
void scale_runs(std::span<float> values, const float* factors, int64_t first, int64_t run, Isa isa = best_isa());

/// Of 4-bit floats, two in each byte with the low half first.
void unpack_float4(const char* bytes, std::span<float> values, Isa isa = best_isa());
/// Value i is one half of byte i, times 2 to the power of `exponents[i] - 127`.
void decode_mxfp4(const char* bytes, bool is_high_half, const char* exponents, std::span<float> values,
                  Isa isa = best_isa());

/// sums[i] += weight * source[i], for a castable type.
void add_weighted(DType dtype, const char* source, double weight, std::span<double> sums, Isa isa = best_isa());
/// Stores sums[i] / divisor as float64, or through float32 as `store_floats` does.
void store_quotients(std::span<const double> sums, double divisor, DType to, char* target, Isa isa = best_isa());

/// The part of a product of matrices that one step computes.
inline constexpr int64_t product_rows = 12;
inline constexpr int64_t panel_columns = 32;

/// `left` is [rank][product_rows], `right` is [panels][rank][panel_columns], and `product` is
/// [product_rows][panels x panel_columns]. Each sum is a chain of fused multiply-adds, from the first term on.
void multiply_panels(const float* left, const float* right, int64_t rank, int64_t panels, float* product,
                     Isa isa = best_isa());
/// values[i] = base[i] + values[i] * scale, for a castable type of at most 32 bits.
void scale_and_add(DType dtype, const char* base, float scale, std::span<float> values, Isa isa = best_isa());

}  // namespace reshard
