/// Floating types by their bits. Nothing here has a branch, so the compiler vectorises the loops that use it.
#pragma once

#include <bit>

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

inline uint32_t from_float8_e4m3fn(uint32_t byte) {
  const uint32_t magnitude = byte & 0x7f;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-9F);
  const uint32_t finite = pick(magnitude < 8, subnormal, (magnitude << 20) + (120U << 23));
  return pick(magnitude == 0x7f, 0x7fc00000, (byte & 0x80) << 24 | finite);
}

}  // namespace reshard
