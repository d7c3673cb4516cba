#include <cmath>
#include <cstring>
#include <random>

#include "base/endian.hpp"
#include "kernels/cast.hpp"
#include "kernels/plane.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

std::string random_bytes(int64_t size, uint32_t seed) {
  std::mt19937 generator(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(generator());
  return bytes;
}

TEST(Kernels, a_plane_is_copied_as_by_a_plain_loop_and_nothing_beside_it_is_touched) {
  std::mt19937 generator(1);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(generator() % (most + 1)); };
  for (int round = 0; round < 240; ++round) {
    const int64_t item = std::array{1, 2, 4, 8, 16, 3}[round % 6];
    const int64_t spread = round % 5 == 0 ? 2 : 1;
    PlaneAxis rows{up_to(90), item * spread, 0};
    PlaneAxis columns{up_to(90), 0, item};
    rows.target_stride = (columns.count + up_to(3)) * item;
    columns.source_stride = (rows.count + up_to(3)) * rows.source_stride;
    const std::string source = random_bytes(columns.count * columns.source_stride + 1, round);
    const std::string blank(rows.count * rows.target_stride + 2, '-');
    std::string expected = blank;
    for (int64_t r = 0; r < rows.count; ++r) {
      for (int64_t c = 0; c < columns.count; ++c)
        source.copy(&expected[1 + r * rows.target_stride + c * item], item,
                    1 + r * rows.source_stride + c * columns.source_stride);
    }
    for (const Isa isa : supported_isas()) {
      std::string found = blank;
      copy_plane(&source[1], &found[1], item, rows, columns, isa);
      ASSERT_TRUE(found == expected) << "round " << round << ", instruction set " << static_cast<int>(isa);
    }
  }
}

/// A 16-bit float by its definition.
double value_of(uint32_t bits, DType dtype) {
  const int fraction_bits = dtype == DType::float16 ? 10 : 7;
  const int highest = (1 << (15 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits & 0x7fff) >> fraction_bits;
  const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
  const double size = exponent == highest ? (fraction == 0 ? HUGE_VAL : NAN)
                                          : std::ldexp(fraction + (exponent != 0), std::max(exponent, 1) - highest / 2);
  return bits < 0x8000 ? size : -size;
}

template <class To, class From>
std::vector<To> cast_all(const std::vector<From>& values, DType from, DType to, Isa isa) {
  std::vector<To> result(values.size());
  cast_elements(from, reinterpret_cast<const char*>(values.data()), to, reinterpret_cast<char*>(result.data()),
                std::ssize(values), isa);
  return result;
}

TEST(Kernels, every_16_bit_value_is_widened_exactly_and_every_midpoint_rounds_to_even) {
  std::vector<std::uint16_t> all;
  for (uint32_t bits = 0; bits < 0x10000; ++bits) all.push_back(static_cast<std::uint16_t>(bits));
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    std::vector<float> near;
    std::vector<std::uint16_t> rounded;
    for (const uint32_t bits : all) {
      if (!std::isfinite(value_of(bits, dtype)) || !std::isfinite(value_of(bits + 1, dtype))) continue;
      const auto middle = static_cast<float>((value_of(bits, dtype) + value_of(bits + 1, dtype)) / 2);
      near.insert(near.end(), {std::nextafter(middle, 0.F), middle, std::nextafter(middle, middle * HUGE_VALF)});
      for (const uint32_t nearest : {bits, bits + bits % 2, bits + 1}) rounded.push_back(all[nearest]);
    }
    for (const Isa isa : supported_isas()) {
      const std::vector<double> wide = cast_all<double>(all, dtype, DType::float64, isa);
      for (const uint32_t bits : all) ASSERT_THAT(wide[bits], testing::NanSensitiveDoubleEq(value_of(bits, dtype)));
      EXPECT_TRUE(cast_all<std::uint16_t>(near, DType::float32, dtype, isa) == rounded);
    }
  }
}

TEST(Kernels, every_cast_gives_in_bulk_what_it_gives_for_single_elements) {
  using enum DType;
  constexpr int64_t count = 2500;
  for (const DType from : {float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e5m2fnuz}) {
    for (const DType to : {float64, float32, float16, bfloat16}) {
      if (from == to) continue;
      const std::string source = random_bytes(count * item_bytes(from) + 1, 2);
      std::string expected(count * item_bytes(to), '\0');
      for (int64_t i = 0; i < count; ++i)
        cast_elements(from, &source[1 + i * item_bytes(from)], to, &expected[i * item_bytes(to)], 1, Isa::baseline);
      for (const Isa isa : supported_isas()) {
        std::string found(expected.size(), '\0');
        cast_elements(from, &source[1], to, found.data(), count, isa);
        EXPECT_TRUE(found == expected) << name_of(from) << " to " << name_of(to);
      }
    }
  }
}

}  // namespace
}  // namespace reshard::test
