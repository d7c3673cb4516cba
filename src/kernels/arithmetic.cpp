#include "kernels/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/endian.hpp"
#include "kernels/cast.hpp"
#include "kernels/floats.hpp"

namespace reshard {
namespace {

constexpr size_t batch_of_values = 2048;

inline float value_of_float4(uint32_t code) {
  const uint32_t magnitude = code & 7;
  const uint32_t bits = pick(magnitude < 2, pick(magnitude == 0, 0, 126U << 23), (magnitude << 22) + (126U << 23));
  return std::bit_cast<float>(bits | (code & 8) << 28);
}

/// Calls `use(i, value)` for each of `count` stored values.
template <class Use>
void for_each_float(DType dtype, const char* __restrict source, size_t count, const Use& use) {
  if (dtype == DType::bfloat16) {
    for (size_t i = 0; i < count; ++i) use(i, std::bit_cast<float>(uint32_t{load<uint16_t>(source + 2 * i)} << 16));
  } else if (dtype == DType::float16) {
    for (size_t i = 0; i < count; ++i) use(i, std::bit_cast<float>(from_float16(load<uint16_t>(source + 2 * i))));
  } else {
    for (size_t i = 0; i < count; ++i) use(i, load<float>(source + 4 * i));
  }
}

template <class Float>
void store_with_one_nan(Float value, char* target) {
  store(target, value != value ? std::numeric_limits<Float>::quiet_NaN() : value);  // NOLINT(misc-redundant-expression)
}

/// Keeps `rows` x `columns` sums in registers.
template <int64_t rows, int64_t columns>
void multiply_tile(const float* __restrict left, const float* __restrict right, int64_t rank, float* __restrict product,
                   int64_t stride) {
  std::array<std::array<float, columns>, rows> sums{};
  for (int64_t term = 0; term < rank; ++term) {
#pragma GCC unroll 12
    for (int64_t row = 0; row < rows; ++row) {
      const float factor = left[term * product_rows + row];
#pragma GCC unroll 1
      for (int64_t column = 0; column < columns; ++column)
        sums[row][column] = std::fma(factor, right[term * panel_columns + column], sums[row][column]);
    }
  }
  for (int64_t row = 0; row < rows; ++row) std::memcpy(product + row * stride, sums[row].data(), sizeof(sums[row]));
}

}  // namespace

void to_floats(DType from, const char* source, std::span<float> values, Isa isa) {
  if (from == DType::float32) {
    std::copy_n(source, values.size_bytes(), reinterpret_cast<char*>(values.data()));
  } else {
    cast_elements(from, source, DType::float32, reinterpret_cast<char*>(values.data()), std::ssize(values), isa);
  }
}

void store_floats(std::span<const float> values, DType to, char* target, Isa isa) {
  if (to != DType::float32)
    return cast_elements(DType::float32, reinterpret_cast<const char*>(values.data()), to, target, std::ssize(values),
                         isa);
  run_with(isa, [=](auto /*vector_bytes*/) {
    char* __restrict into = target;
    const std::span<const float> all = values;
    for (size_t i = 0; i < all.size(); ++i) store_with_one_nan(all[i], into + 4 * i);
  });
}

void scale_runs(std::span<float> values, const float* factors, int64_t first, int64_t run, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    const float* factor = factors + first / run;
    if (run == 1) {
      for (size_t i = 0; i < values.size(); ++i) values[i] *= factor[i];
      return;
    }
    for (int64_t begin = -(first % run); begin < std::ssize(values); begin += run, ++factor) {
      const float by = *factor;
      const int64_t end = std::min(begin + run, std::ssize(values));
      for (int64_t i = std::max<int64_t>(begin, 0); i < end; ++i) values[i] *= by;
    }
  });
}

void unpack_float4(const char* bytes, std::span<float> values, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    const auto* __restrict codes = reinterpret_cast<const std::uint8_t*>(bytes);
    for (size_t i = 0; i < values.size() / 2; ++i) {
      values[2 * i] = value_of_float4(codes[i]);
      values[2 * i + 1] = value_of_float4(codes[i] >> 4U);
    }
  });
}

void decode_mxfp4(const char* bytes, bool is_high_half, const char* exponents, std::span<float> values, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    const auto* __restrict codes = reinterpret_cast<const std::uint8_t*>(bytes);
    const auto* __restrict powers = reinterpret_cast<const std::uint8_t*>(exponents);
    const uint32_t shift = is_high_half ? 4 : 0;
    for (size_t i = 0; i < values.size(); ++i) {
      // In two steps, since float32 has neither 2^128 nor, as a normal number, 2^-127.
      const uint32_t half = powers[i] / 2U;
      values[i] = value_of_float4(codes[i] >> shift) * std::bit_cast<float>((half + 64) << 23) *
                  std::bit_cast<float>((powers[i] - half + 63) << 23);
    }
  });
}

void add_weighted(DType dtype, const char* source, double weight, std::span<double> sums, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    const auto add = [into = sums.data(), by = weight](size_t i, double value) { into[i] += by * value; };
    if (dtype != DType::float64) return for_each_float(dtype, source, sums.size(), add);
    for (size_t i = 0; i < sums.size(); ++i) add(i, load<double>(source + 8 * i));
  });
}

void store_quotients(std::span<const double> sums, double divisor, DType to, char* target, Isa isa) {
  if (to == DType::float64) {
    for (size_t i = 0; i < sums.size(); ++i) store_with_one_nan(sums[i] / divisor, target + 8 * i);
    return;
  }
  std::array<float, batch_of_values>
      narrow;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled before it is read
  for (size_t done = 0; done < sums.size(); done += narrow.size()) {
    const std::span<const double> wide = sums.subspan(done, std::min(narrow.size(), sums.size() - done));
    run_with(isa, [&narrow, wide, divisor](auto /*vector_bytes*/) {
      for (size_t i = 0; i < wide.size(); ++i) narrow[i] = static_cast<float>(wide[i] / divisor);
    });
    store_floats({narrow.data(), wide.size()}, to, target + done * item_bytes(to), isa);
  }
}

void multiply_panels(const float* left, const float* right, int64_t rank, int64_t panels, float* product, Isa isa) {
  run_with(isa, [=](auto vector_bytes) {
    // Two vectors in each row. Only AVX-512 has the registers for all the rows.
    constexpr int64_t columns = 2 * vector_bytes / 4;
    constexpr int64_t rows = vector_bytes == 64 ? product_rows : product_rows / 2;
    const int64_t stride = panels * panel_columns;
    for (int64_t column = 0; column < stride; column += columns) {
      const float* panel = right + column / panel_columns * rank * panel_columns + column % panel_columns;
      for (int64_t row = 0; row < product_rows; row += rows)
        multiply_tile<rows, columns>(left + row, panel, rank, product + row * stride + column, stride);
    }
  });
}

void scale_and_add(DType dtype, const char* base, float scale, std::span<float> values, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    for_each_float(dtype, base, values.size(),
                   [into = values.data(), by = scale](size_t i, float value) { into[i] = value + into[i] * by; });
  });
}

}  // namespace reshard
