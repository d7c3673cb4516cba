#include "kernels/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/endian.hpp"
#include "kernels/cast.hpp"
#include "kernels/floats.hpp"

namespace reshard {
namespace {

/// So many values stay in the first-level cache between two loops.
constexpr int64_t batch_of_values = 1024;

inline float value_of_float4(uint32_t code) {
  const uint32_t magnitude = code & 7;
  const uint32_t bits = magnitude == 0 ? 0 : (magnitude == 1 ? 0 : magnitude << 22) + (126U << 23);
  return std::bit_cast<float>(bits | (code & 8) << 28);
}

/// Stores `value_at(i)` for each i.
template <class ValueAt>
void store_each(DType dtype, char* __restrict into, int64_t count, const ValueAt& value_at) {
  if (dtype == DType::float32) {
    for (int64_t i = 0; i < count; ++i) store(into + 4 * i, with_one_nan(value_at(i)));
  } else {
    for (int64_t i = 0; i < count; ++i)
      store(into + 2 * i, static_cast<uint16_t>(rounded_high_half(value_at(i)) >> 16));
  }
}

/// Calls `visit(first, count, factor)` for each run.
template <class Visit>
void for_each_run(RunFactors by, int64_t count, const Visit& visit) {
  const float* factor = by.factors + by.first / by.run;
  for (int64_t begin = -(by.first % by.run); begin < count; begin += by.run, ++factor) {
    const Range run = Range{begin, begin + by.run}.within({0, count});
    visit(run.begin, run.size(), *factor);
  }
}

/// The usual case. Two values share a 32-bit lane, which saves moving them between lanes.
void scale_e4m3_to_bfloat16(const char* __restrict codes, float factor, char* __restrict into, int64_t count) {
  const auto scaled = [=](uint32_t code) {
    return rounded_high_half(std::bit_cast<float>(from_float8_e4m3fn(code)) * factor);
  };
  for (int64_t i = 0; i < count / 2; ++i) {
    const uint32_t pair = load<uint16_t>(codes + 2 * i);
    store(into + 4 * i, scaled(pair) >> 16 | (scaled(pair >> 8) & 0xffff0000));
  }
  if (count % 2 != 0)
    store(into + 2 * (count - 1), static_cast<uint16_t>(scaled(load<std::uint8_t>(codes + count - 1)) >> 16));
}

/// Where no result is subnormal or infinite, the exponents need only be added. Tells whether that was so.
bool try_mxfp4_to_bfloat16(const char* __restrict words, int64_t quarter, const char* __restrict exponents,
                           char* __restrict into, int64_t count) {
  const auto to_top = static_cast<uint16_t>(1 << (12 - 4 * quarter));
  uint16_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto code = static_cast<uint16_t>(uint32_t{load<uint16_t>(words + 2 * i)} * to_top);
    const uint16_t exponent = load<std::uint8_t>(exponents + i);
    const auto magnitude = static_cast<uint16_t>(code >> 6 & 0x1c0);
    const auto bits = static_cast<uint16_t>((magnitude == 0x40 ? 0 : magnitude) + (exponent - 1) * 128);
    store(into + 2 * i, static_cast<uint16_t>((magnitude == 0 ? 0 : bits) | (code & 0x8000)));
    highest = std::max(highest, static_cast<uint16_t>(exponent - 2));
  }
  return highest <= 250;
}

template <bool is_first>
void add_summand(const Summand& summand, int64_t first, double* __restrict sums, int64_t count) {
  const char* __restrict from = summand.bytes + first * item_bytes(summand.dtype);
  const auto add = [&, weight = summand.weight](const auto& value_at) {
    for (int64_t i = 0; i < count; ++i) sums[i] = is_first ? weight * value_at(i) : sums[i] + weight * value_at(i);
  };
  if (summand.dtype == DType::float64) add([=](int64_t i) { return load<double>(from + 8 * i); });
  if (summand.dtype == DType::float32) add([=](int64_t i) { return load<float>(from + 4 * i); });
  if (summand.dtype == DType::bfloat16)
    add([=](int64_t i) { return std::bit_cast<float>(uint32_t{load<uint16_t>(from + 2 * i)} << 16); });
  if (summand.dtype == DType::float16)
    add([=](int64_t i) { return std::bit_cast<float>(from_float16(load<uint16_t>(from + 2 * i))); });
}

}  // namespace

void to_floats(DType from, const char* source, std::span<float> values, Isa isa) {
  if (from == DType::float32) {
    std::copy_n(source, values.size_bytes(), reinterpret_cast<char*>(values.data()));
  } else {
    cast_elements(from, source, DType::float32, reinterpret_cast<char*>(values.data()), std::ssize(values), isa);
  }
}

void scale_values(DType from, const char* source, RunFactors by, Results results, Isa isa) {
  if (from == DType::float8_e4m3fn && results.dtype == DType::bfloat16 && by.run > 1) {
    return run_with(isa, [=](auto /*vector_bytes*/) {
      for_each_run(by, results.count, [&](int64_t first, int64_t count, float factor) {
        scale_e4m3_to_bfloat16(source + first, factor, results.bytes + 2 * first, count);
      });
    });
  }
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): filled before it is read
  alignas(64) std::array<float, batch_of_values + 2> batch;
  const bool has_halves = from == DType::float4_e2m1fn_x2;
  const int64_t skipped = has_halves ? by.first % 2 : 0;
  for (int64_t done = 0; done < results.count; done += batch_of_values) {
    const int64_t count = std::min(batch_of_values, results.count - done);
    char* into = results.bytes + done * item_bytes(results.dtype);
    if (!has_halves) to_floats(from, source + done * item_bytes(from), std::span(batch).first(count), isa);
    run_with(isa, [=, values = batch.data()](auto /*vector_bytes*/) {
      for (int64_t i = 0; has_halves && i < divide_up(skipped + count, 2); ++i) {
        const uint32_t pair = load<std::uint8_t>(source + done / 2 + i);
        values[2 * i] = value_of_float4(pair);
        values[2 * i + 1] = value_of_float4(pair >> 4);
      }
      float* own = values + skipped;
      if (by.run == 1)
        return store_each(results.dtype, into, count,
                          [=](int64_t i) { return own[i] * by.factors[by.first + done + i]; });
      for_each_run({by.factors, by.first + done, by.run}, count, [&](int64_t first, int64_t length, float factor) {
        for (float& value : std::span(own + first, length)) value *= factor;
      });
      store_each(results.dtype, into, count, [=](int64_t i) { return own[i]; });
    });
  }
}

void decode_mxfp4(const char* words, int64_t quarter, const char* exponents, Results results, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    if (results.dtype == DType::bfloat16 &&
        try_mxfp4_to_bfloat16(words, quarter, exponents, results.bytes, results.count))
      return;
    store_each(results.dtype, results.bytes, results.count, [=, shift = static_cast<uint32_t>(4 * quarter)](int64_t i) {
      // In two steps, since float32 has neither 2^128 nor, as a normal number, 2^-127.
      const uint32_t power = load<std::uint8_t>(exponents + i);
      return value_of_float4(uint32_t{load<uint16_t>(words + 2 * i)} >> shift) *
             std::bit_cast<float>((power / 2 + 64) << 23) * std::bit_cast<float>((power - power / 2 + 63) << 23);
    });
  });
}

void divide_weighted_sum(std::span<const Summand> summands, double divisor, Results results, Isa isa) {
  run_with(isa, [=](auto /*vector_bytes*/) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): filled before it is read
    alignas(64) std::array<double, batch_of_values> sums;
    for (int64_t done = 0; done < results.count; done += batch_of_values) {
      const int64_t count = std::min(batch_of_values, results.count - done);
      char* into = results.bytes + done * item_bytes(results.dtype);
      add_summand<true>(summands.front(), done, sums.data(), count);
      for (const Summand& summand : summands.subspan(1)) add_summand<false>(summand, done, sums.data(), count);
      if (results.dtype == DType::float64) {
        for (int64_t i = 0; i < count; ++i) store(into + 8 * i, with_one_nan(sums[i] / divisor));
        continue;
      }
      // A product that is corrected by its remainder is the quotient, and takes a fraction of the time.
      store_each(results.dtype, into, count, [&sums, by = divisor, inverse = 1 / divisor](int64_t i) {
        const double guess = sums[i] * inverse;
        const double remainder = std::fma(-guess, by, sums[i]);
        return static_cast<float>(std::abs(remainder) > 0 ? std::fma(remainder, inverse, guess) : guess);
      });
    }
  });
}

}  // namespace reshard
