/// Each kernel, under each instruction set, against one value at a time.
#include "kernels/arithmetic.hpp"

#include <cmath>
#include <random>

#include "base/endian.hpp"
#include "kernels/cast.hpp"
#include "kernels/product.hpp"
#include "pipeline/statistics.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

class Arithmetic : public testing::TestWithParam<std::tuple<Isa, DType>> {
 protected:
  static Isa isa() { return std::get<0>(GetParam()); }
  static DType dtype() { return std::get<1>(GetParam()); }

  std::string bytes(int64_t size) {
    std::string all(size, '\0');
    for (char& byte : all) byte = static_cast<char>(generator_());
    return all;
  }
  std::vector<float> normal(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(generator_);
    return values;
  }
  static float value_at(DType from, const std::string& stored, int64_t i) {
    float value = 0;
    to_floats(from, &stored[i * item_bytes(from)], {&value, 1}, Isa::baseline);
    return value;
  }
  static float float4(unsigned code) {
    return std::array{0.F, .5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F}[code & 7] * ((code & 8) != 0 ? -1.F : 1.F);
  }

  /// What the kernel has to store for `value_of(i)`.
  static std::string stored(int64_t count, const std::function<float(int64_t)>& value_of) {
    std::string all;
    for (int64_t i = 0; i < count; ++i) {
      const float value = std::isnan(value_of(i)) ? NAN : value_of(i);
      std::string one(reinterpret_cast<const char*>(&value), item_bytes(dtype()));
      if (dtype() != DType::float32)
        cast_elements(DType::float32, reinterpret_cast<const char*>(&value), dtype(), one.data(), 1, Isa::baseline);
      all += one;
    }
    return all;
  }
  static std::string results_of(int64_t count, const std::function<void(Results)>& kernel) {
    std::string all(count * item_bytes(dtype()) + 2, '-');
    kernel({dtype(), &all[1], count});
    EXPECT_TRUE(all.front() == '-' && all.back() == '-');
    return all.substr(1, all.size() - 2);
  }

 private:
  std::mt19937 generator_{1};
};

TEST_P(Arithmetic, values_are_scaled_by_the_factor_of_their_run) {
  constexpr int64_t count = 2501;
  const std::string codes = bytes(4 * count);
  std::vector<float> factors(count + 200);
  bytes(4 * std::ssize(factors)).copy(reinterpret_cast<char*>(factors.data()), 4 * factors.size());
  for (const DType from : {DType::float8_e4m3fn, DType::float8_e5m2, DType::float4_e2m1fn_x2, DType::float32}) {
    for (const auto& [first, run] : {std::pair<int64_t, int64_t>(0, 128), {131, 7}, {5, 1}, {3, 9000}}) {
      const RunFactors by{factors.data(), first, run};
      const auto expected = [&](int64_t i) {
        const int64_t half = i + by.first % 2;
        const float value = from == DType::float4_e2m1fn_x2
                                ? float4(load<std::uint8_t>(&codes[half / 2]) >> (half % 2 * 4))
                                : value_at(from, codes, i);
        return value * factors[(by.first + i) / by.run];
      };
      EXPECT_TRUE(results_of(count, [&](Results into) { scale_values(from, codes.data(), by, into, isa()); }) ==
                  stored(count, expected))
          << name_of(from) << " " << run;
    }
  }
}

TEST_P(Arithmetic, every_mxfp4_code_meets_every_exponent) {
  constexpr int64_t count = 301;
  const std::string words = bytes(2 * count);
  for (int exponent = 0; exponent < 256; ++exponent) {
    const std::string exponents(count, static_cast<char>(exponent));
    const int64_t quarter = exponent % 4;
    const auto expected = [&](int64_t i) {
      return std::ldexp(float4(load<std::uint16_t>(&words[2 * i]) >> (4 * quarter)), exponent - 127);
    };
    EXPECT_TRUE(
        results_of(count, [&](Results into) { decode_mxfp4(words.data(), quarter, exponents.data(), into, isa()); }) ==
        stored(count, expected))
        << exponent;
  }
}

TEST_P(Arithmetic, a_weighted_sum_is_in_order_and_its_quotient_is_a_division) {
  constexpr int64_t count = 5001;
  const std::array terms{bytes(2 * count), bytes(2 * count), bytes(4 * count)};
  const std::array summands{Summand{DType::bfloat16, terms[0].data(), 0.1},
                            Summand{DType::float16, terms[1].data(), -3}, Summand{DType::float32, terms[2].data(), 1}};
  for (const double divisor : {1.0, 3.0, -0.7}) {
    const auto expected = [&](int64_t i) {
      double sum = -0.0;
      for (size_t k = 0; k < terms.size(); ++k) sum += summands[k].weight * value_at(summands[k].dtype, terms[k], i);
      return static_cast<float>(sum / divisor);
    };
    EXPECT_TRUE(results_of(count, [&](Results into) { divide_weighted_sum(summands, divisor, into, isa()); }) ==
                stored(count, expected));
  }
}

TEST_P(Arithmetic, a_product_is_a_chain_of_fused_steps) {
  for (const Dims& sizes : {Dims{1, 4, 5}, Dims{7, 28, 100}, Dims{300, 16, 288}}) {
    const int64_t rank = sizes[0];
    const int64_t rows = sizes[1];
    const int64_t columns = sizes[2];
    const std::vector<float> left = normal(rows * rank);
    const std::vector<float> right = normal(rank * columns);
    const std::vector<float> values = normal(rows * columns);
    const std::string before = stored(rows * columns, [&](int64_t i) { return i == 3 ? NAN : values[i]; });
    const Product product{dtype(), rank, 0.3F};
    std::vector<float> groups(left.size());
    std::vector<float> panels(rank * round_up(columns, Product::panel_columns));
    product.pack_left(left, groups.data());
    for (int64_t term = 0; term < rank; ++term)
      product.pack_right(term, std::span(right).subspan(term * columns, columns), panels.data());
    const auto add = [&](Results into) {
      before.copy(into.bytes, before.size());
      std::vector<char*> starts(rows);
      for (int64_t row = 0; row < rows; ++row) starts[row] = into.bytes + row * columns * item_bytes(dtype());
      product.add_to(starts, columns, groups.data(), panels.data(), isa());
    };
    const auto expected = [&](int64_t i) {
      float sum = 0;
      for (int64_t term = 0; term < rank; ++term)
        sum = std::fma(left[i / columns * rank + term], right[term * columns + i % columns], sum);
      return value_at(dtype(), before, i) + sum * product.scale;
    };
    EXPECT_TRUE(results_of(rows * columns, add) == stored(rows * columns, expected)) << rank;
  }
}

TEST_P(Arithmetic, sums_are_those_of_the_finite_values) {
  constexpr int64_t count = 5003;
  const std::string values = bytes(count * item_bytes(dtype()) - 8) + std::string(8, '\0');
  std::string widened;
  for (int64_t i = 0; i < count; ++i) append(widened, double{value_at(dtype(), values, i)});
  const Sums expected = sums_of(DType::float64, widened);
  const Sums found = sums_of(dtype(), values, isa());
  const auto exact = [](const Sums& s) {
    return std::tuple(s.least, s.greatest, s.finite, s.nans, s.infinities, s.zeros);
  };
  EXPECT_EQ(exact(found), exact(expected));
  EXPECT_NEAR(found.sum / expected.sum, 1, 1e-9);
  EXPECT_NEAR(found.squares / expected.squares, 1, 1e-12);
  const Sums baseline = sums_of(dtype(), values, Isa::baseline);
  EXPECT_EQ(std::pair(found.sum, found.squares), std::pair(baseline.sum, baseline.squares));
}

INSTANTIATE_TEST_SUITE_P(All, Arithmetic,
                         testing::Combine(testing::ValuesIn(supported_isas().begin(), supported_isas().end()),
                                          testing::Values(DType::bfloat16, DType::float32)));

TEST(ExactSum, does_not_depend_on_the_order_and_rounds_once) {
  std::array terms{-1e300, 0x1p-200, 0x1p-53, 1.0, 1e300};
  do {
    ExactSum sum;
    for (const double term : terms) sum.add(term);
    ASSERT_EQ(sum.value(), 1 + 0x1p-52);
  } while (std::ranges::next_permutation(terms).found);
}

}  // namespace
}  // namespace reshard::test
