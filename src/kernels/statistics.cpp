#include "kernels/statistics.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/endian.hpp"
#include "kernels/arithmetic.hpp"
#include "kernels/floats.hpp"

namespace reshard {
namespace {

constexpr size_t lanes = 16;
constexpr size_t batch_of_floats = 2048;

template <class Stored>
Sums sums_one_by_one(std::string_view bytes) {
  Sums sums;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
    const auto value = static_cast<double>(load<Stored>(&bytes[at]));
    ++(std::isnan(value) ? sums.nans : std::isinf(value) ? sums.infinities : sums.finite);
    if (!std::isfinite(value)) continue;
    sums.zeros += value == 0 ? 1 : 0;
    sums.least = std::min(sums.least, value);
    sums.greatest = std::max(sums.greatest, value);
    sums.sum += value;
    sums.squares += value * value;
  }
  return sums;
}

/// Integers that have the order of the floats with these bits. It is its own inverse.
inline int32_t in_order(int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }

/// Counts the values and finds the extremes. Those that are not finite become zero.
void count_values(std::span<float> values, Sums& sums) {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;
  uint32_t nans = 0;
  uint32_t finite = 0;
  uint32_t zeros = 0;
  for (float& value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    const bool is_finite = magnitude < infinity32;
    const auto key = static_cast<uint32_t>(in_order(static_cast<int32_t>(bits)));
    least = std::min(least, static_cast<int32_t>(pick(is_finite, key, 0x7fffffff)));
    greatest = std::max(greatest, static_cast<int32_t>(pick(is_finite, key, 0x80000000)));
    nans += static_cast<uint32_t>(magnitude > infinity32);
    finite += static_cast<uint32_t>(is_finite);
    zeros += static_cast<uint32_t>(magnitude == 0);
    value = std::bit_cast<float>(pick(is_finite, bits, 0));
  }
  if (finite != 0) {
    sums.least = std::min<double>(sums.least, std::bit_cast<float>(in_order(least)));
    sums.greatest = std::max<double>(sums.greatest, std::bit_cast<float>(in_order(greatest)));
  }
  sums.finite += finite;
  sums.nans += nans;
  sums.infinities += std::ssize(values) - finite - nans;
  sums.zeros += zeros;
}

/// Value i goes into lane i % lanes.
void add_values(std::span<const float> values, Sums& sums) {
  std::array<double, lanes> sum{};
  std::array<double, lanes> squares{};
  for (size_t first = 0; first < values.size(); first += lanes) {
#pragma GCC unroll 1
    for (size_t lane = 0; lane < lanes; ++lane) {
      const double value = values[first + lane];
      sum[lane] += value;
      squares[lane] += value * value;
    }
  }
  for (size_t lane = 0; lane < lanes; ++lane) {
    sums.sum += sum[lane];
    sums.squares += squares[lane];
  }
}

Sums sums_of_floats(DType dtype, std::string_view bytes, Isa isa) {
  Sums sums;
  const auto item = static_cast<size_t>(item_bytes(dtype));
  std::array<float, batch_of_floats> batch;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled before it is read
  for (size_t at = 0; at < bytes.size(); at += batch.size() * item) {
    const std::span values(batch.data(), std::min(batch.size(), (bytes.size() - at) / item));
    const std::span padded(batch.data(), round_up(std::ssize(values), lanes));
    to_floats(dtype, &bytes[at], values, isa);
    std::ranges::fill(padded.subspan(values.size()), 0);
    run_with(isa, [&](auto /*vector_bytes*/) {
      count_values(values, sums);
      add_values(padded, sums);
    });
  }
  return sums;
}

}  // namespace

Sums sums_of(DType dtype, std::string_view bytes, Isa isa) {
  switch (dtype) {
    case DType::float64: return sums_one_by_one<double>(bytes);
    case DType::int64: return sums_one_by_one<std::int64_t>(bytes);
    case DType::int32: return sums_one_by_one<std::int32_t>(bytes);
    case DType::int16: return sums_one_by_one<std::int16_t>(bytes);
    case DType::int8: return sums_one_by_one<std::int8_t>(bytes);
    case DType::uint64: return sums_one_by_one<std::uint64_t>(bytes);
    case DType::uint32: return sums_one_by_one<std::uint32_t>(bytes);
    case DType::uint16: return sums_one_by_one<std::uint16_t>(bytes);
    case DType::uint8:
    case DType::boolean: return sums_one_by_one<std::uint8_t>(bytes);
    default: return sums_of_floats(dtype, bytes, isa);
  }
}

}  // namespace reshard
