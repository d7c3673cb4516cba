/// Floating types by their bits. Nothing here has a branch, so the compiler vectorises the loops that use it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/arithmetic.hpp"

namespace reshard {

inline constexpr uint32_t infinity32 = 0x7f800000;

inline uint32_t pick(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline uint32_t from_float16(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(0x3f000000 + magnitude) - 0.5F);
  const uint32_t special = infinity32 | (magnitude << 13) | pick(magnitude > 0x7c00, 0x400000, 0);
  const uint32_t finite = pick(magnitude < 0x400, subnormal, (magnitude << 13) + (112U << 23));
  return ((half & 0x8000) << 16) | pick(magnitude >= 0x7c00, special, finite);
}

/// Of the low 8 bits.
inline uint32_t from_float8_e4m3fn(uint32_t byte) {
  const uint32_t magnitude = (byte << 20) & (0x7fU << 20);
  const auto normal = std::bit_cast<float>(magnitude + (120U << 23));
  // A subnormal has no leading one, and is the only value for which this is the smaller.
  const float finite = std::min(normal, normal + (normal - 0x1p-6F));
  return magnitude == 0x7fU << 20 ? 0x7fc00000 : (byte << 24 & 0x80000000) | std::bit_cast<uint32_t>(finite);
}

/// Its high half is the value in bfloat16.
inline uint32_t rounded_high_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc00000 : bits + 0x7fff + ((bits >> 16) & 1);
}

template <class Float>
Float with_one_nan(Float value) {
  return std::isnan(value) ? std::numeric_limits<Float>::quiet_NaN() : value;
}

}  // namespace reshard
