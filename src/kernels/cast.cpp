/// The loops have no branches, so the compiler vectorises them.
#include "kernels/cast.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/endian.hpp"
#include "kernels/floats.hpp"

namespace reshard {
namespace {

inline uint16_t to_float16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fffffff;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so adding 0.5 does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const uint32_t finite = pick(magnitude < (113U << 23), subnormal, std::min<uint32_t>(normal, 0x7c00));
  const uint32_t nan = 0x7e00 | ((magnitude >> 13) & 0x3ff);
  return static_cast<uint16_t>(((bits >> 16) & 0x8000) | pick(magnitude > infinity32, nan, finite));
}

using ByteTable = std::array<uint32_t, 256>;

/// Those that are not e5m2 have no infinities. Their NaN is the largest magnitude or, for "fnuz", the negative zero.
ByteTable table_of(DType dtype) {
  const bool is_fnuz = dtype == DType::float8_e4m3fnuz || dtype == DType::float8_e5m2fnuz;
  const int fraction_bits = dtype == DType::float8_e4m3fn || dtype == DType::float8_e4m3fnuz ? 3 : 2;
  const int bias = (64 >> fraction_bits) - (is_fnuz ? 0 : 1);
  ByteTable table{};
  for (int byte = 0; byte < 256; ++byte) {
    const int exponent = (byte & 0x7f) >> fraction_bits;
    const int digits = byte % (1 << fraction_bits) + (exponent != 0 ? 1 << fraction_bits : 0);
    const float value = std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - fraction_bits);
    const bool is_nan = is_fnuz ? byte == 0x80 : (byte & 0x7f) == 0x7f;
    table[byte] = dtype == DType::float8_e5m2 ? from_float16(byte << 8)
                  : is_nan                    ? 0x7fc00000
                                              : std::bit_cast<uint32_t>(byte < 0x80 ? value : -value);
  }
  return table;
}

[[gnu::noinline]] const ByteTable& values_of_float8(DType dtype) {
  static const std::array tables{table_of(DType::float8_e4m3fn), table_of(DType::float8_e5m2),
                                 table_of(DType::float8_e4m3fnuz), table_of(DType::float8_e5m2fnuz)};
  return tables.at(static_cast<size_t>(dtype) - static_cast<size_t>(DType::float8_e4m3fn));
}

template <class From, class Convert>
void map(const char* __restrict source, char* __restrict target, int64_t count, const Convert& convert) {
  constexpr auto in = static_cast<int64_t>(sizeof(From));
  constexpr auto out = static_cast<int64_t>(sizeof(convert(From{})));
  for (int64_t i = 0; i < count; ++i) store(target + i * out, convert(load<From>(source + i * in)));
}

void to_float32(DType from, const char* source, char* target, int64_t count) {
  if (from == DType::float8_e4m3fn) {
    map<std::uint8_t>(source, target, count, [](uint32_t byte) { return from_float8_e4m3fn(byte); });
  } else if (is_float8(from)) {
    const uint32_t* table = values_of_float8(from).data();
    map<std::uint8_t>(source, target, count, [=](std::uint8_t byte) { return table[byte]; });
  }
  if (from == DType::bfloat16) map<uint16_t>(source, target, count, [](uint32_t bits) { return bits << 16; });
  if (from == DType::float16) map<uint16_t>(source, target, count, [](uint32_t bits) { return from_float16(bits); });
  if (from == DType::float64) map<double>(source, target, count, [](double wide) { return static_cast<float>(wide); });
}

void from_float32(DType to, const char* source, char* target, int64_t count) {
  if (to == DType::bfloat16)
    map<float>(source, target, count, [](float wide) { return static_cast<uint16_t>(rounded_high_half(wide) >> 16); });
  if (to == DType::float16) map<uint32_t>(source, target, count, [](uint32_t bits) { return to_float16(bits); });
  if (to == DType::float64) map<float>(source, target, count, [](float narrow) { return static_cast<double>(narrow); });
}

void cast(DType from, const char* source, DType to, char* target, int64_t count) {
  if (from == DType::float32) {
    from_float32(to, source, target, count);
  } else if (to == DType::float32) {
    to_float32(from, source, target, count);
  } else {
    constexpr int64_t batch = 2048;
    const int64_t in = item_bytes(from);
    const int64_t out = item_bytes(to);
    std::array<char, 4 * batch> between;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled before it is read
    for (int64_t done = 0; done < count; done += batch) {
      const int64_t now = std::min(batch, count - done);
      to_float32(from, source + done * in, between.data(), now);
      from_float32(to, between.data(), target + done * out, now);
    }
  }
}

template <class Bits>
int64_t count_magnitude(const char* values, int64_t count, Bits magnitude) {
  constexpr Bits no_sign = std::numeric_limits<Bits>::max() / 2;
  constexpr int64_t batch = 0x8000;  // A counter as narrow as the values keeps the vectors full.
  int64_t total = 0;
  for (int64_t done = 0; done < count; done += batch) {
    Bits found = 0;
    for (int64_t i = done; i < std::min(count, done + batch); ++i)
      found += static_cast<Bits>((load<Bits>(values + i * int64_t{sizeof(Bits)}) & no_sign) == magnitude);
    total += static_cast<int64_t>(found);
  }
  return total;
}

int64_t count_infinities(DType dtype, const char* values, int64_t count) {
  if (dtype == DType::float64) return count_magnitude<uint64_t>(values, count, uint64_t{0x7ff} << 52);
  if (dtype == DType::float32) return count_magnitude<uint32_t>(values, count, infinity32);
  return count_magnitude<uint16_t>(values, count, dtype == DType::float16 ? 0x7c00 : 0x7f80);
}

}  // namespace

int64_t count_overflows(DType from, const char* source, DType to, const char* target, int64_t count) {
  if (is_float8(from) || from == DType::float16 || item_bytes(to) > item_bytes(from)) return 0;
  int64_t infinite = 0;
  run_with(best_isa(), [&](auto /*vector_bytes*/) { infinite = count_infinities(to, target, count); });
  return infinite == 0 ? 0 : infinite - count_infinities(from, source, count);
}

void cast_elements(DType from, const char* source, DType to, char* target, int64_t count, Isa isa) {
  ensure((is_castable(from) || is_float8(from)) && is_castable(to) && from != to, "a cast between two floating types");
  run_with(isa, [=](auto /*vector_bytes*/) { cast(from, source, to, target, count); });
}

}  // namespace reshard
