#include "kernels/product.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/endian.hpp"
#include "kernels/floats.hpp"

namespace reshard {
namespace {

constexpr int64_t group_rows = Product::group_rows;
constexpr int64_t panel_columns = Product::panel_columns;
/// A term of a panel has two halves. For bfloat16 they are the even and the odd columns, which share 32-bit lanes in
/// the matrix, and for float32 the first and the last.
constexpr int64_t half_panel = panel_columns / 2;
/// So much of the right factor stays in the second-level cache while all the rows pass.
constexpr int64_t strip_bytes = 256 * kib;

template <int64_t lanes>
using HalfSums = std::array<float, lanes>;

/// `values` is where the row has the panel, and the sums are those of its lanes from `first` on.
template <bool is_bfloat16, int64_t lanes>
void add_sums(const std::array<HalfSums<lanes>, 2>& sums, float scale, char* __restrict values, int64_t first) {
#pragma GCC unroll 1
  for (int64_t lane = 0; lane < lanes; ++lane) {
    char* at = values + 4 * (first + lane);
    if constexpr (is_bfloat16) {
      const auto pair = load<uint32_t>(at);
      const float even = std::bit_cast<float>(pair << 16) + sums[0][lane] * scale;
      const float odd = std::bit_cast<float>(pair & 0xffff0000) + sums[1][lane] * scale;
      store(at, rounded_high_half(even) >> 16 | (rounded_high_half(odd) & 0xffff0000));
    } else {
      store(at, with_one_nan(load<float>(at) + sums[0][lane] * scale));
      store(at + 4 * half_panel, with_one_nan(load<float>(at + 4 * half_panel) + sums[1][lane] * scale));
    }
  }
}

/// What one step takes of the three matrices.
struct Tile {
  char* const* rows;
  int64_t offset_bytes;  ///< Of the panel in each row.
  const float* groups;
  const float* panel;
  const float* soon;  ///< A part of the right factor to fetch into the cache meanwhile.
};

/// Keeps two vectors of sums for each row in registers.
template <bool is_bfloat16, int64_t rows, int64_t lanes>
void add_tile(const Tile& tile, int64_t rank, float scale) {
  for (int64_t first = 0; first < half_panel; first += lanes) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): zeroing it as a whole would put it into memory
    std::array<std::array<HalfSums<lanes>, 2>, rows> sums;
    const auto add_term = [&](int64_t term, auto is_first) {
      const float* right = tile.panel + term * panel_columns + first;
      __builtin_prefetch(tile.soon + term * half_panel, 0, 2);
#pragma GCC unroll 12
      for (int64_t row = 0; row < rows; ++row) {
        const float factor = tile.groups[(row / group_rows * rank + term) * group_rows + row % group_rows];
#pragma GCC unroll 1
        for (int64_t lane = 0; lane < lanes; ++lane) {
          sums[row][0][lane] = std::fma(factor, right[lane], is_first ? 0 : sums[row][0][lane]);
          sums[row][1][lane] = std::fma(factor, right[half_panel + lane], is_first ? 0 : sums[row][1][lane]);
        }
      }
    };
    add_term(0, std::true_type());
#pragma GCC unroll 2
    for (int64_t term = 1; term < rank; ++term) add_term(term, std::false_type());
#pragma GCC unroll 12
    for (int64_t row = 0; row < rows; ++row) {
      __builtin_prefetch(tile.rows[row] + tile.offset_bytes + 256, 1);
      add_sums<is_bfloat16, lanes>(sums[row], scale, tile.rows[row] + tile.offset_bytes, first);
    }
  }
}

template <bool is_bfloat16, int64_t lanes>
void add_panels(const Product& product, std::span<char* const> rows, int64_t count, const float* groups,
                const float* panels) {
  constexpr int64_t most_rows = lanes == 16 ? 3 * group_rows : group_rows;  // AVX-512 has the registers for more.
  const int64_t rank = product.rank;
  const int64_t panel_floats = rank * panel_columns;
  const int64_t strip = std::max<int64_t>(strip_bytes / 4 / panel_floats, 1);
  for (int64_t first = 0; first < count; first += strip) {
    for (int64_t row = 0, pass = 0; row < std::ssize(rows); ++pass) {
      const bool is_tall = row + most_rows <= std::ssize(rows);
      for (int64_t panel = first; panel < std::min(first + strip, count); ++panel) {
        // The first two passes each fetch half of the next strip.
        const int64_t soon = pass < 2 && panel + strip < count ? panel + strip : panel;
        const Tile tile{&rows[row], panel * panel_columns * (is_bfloat16 ? 2 : 4), groups + row * rank,
                        panels + panel * panel_floats, panels + soon * panel_floats + pass % 2 * panel_floats / 2};
        if (is_tall) {
          add_tile<is_bfloat16, most_rows, lanes>(tile, rank, product.scale);
        } else {
          add_tile<is_bfloat16, group_rows, lanes>(tile, rank, product.scale);
        }
      }
      row += is_tall ? most_rows : group_rows;
    }
  }
}

}  // namespace

void Product::pack_left(std::span<const float> plain, float* groups) const {
  const int64_t rows = std::ssize(plain) / rank;
  for (int64_t row = 0; row < round_up(rows, group_rows); ++row) {
    float* into = groups + (row - row % group_rows) * rank + row % group_rows;
    for (int64_t term = 0; term < rank; ++term) into[term * group_rows] = row < rows ? plain[row * rank + term] : 0;
  }
}

void Product::pack_right(int64_t term, std::span<const float> row, float* panels) const {
  for (int64_t first = 0; first < std::ssize(row); first += panel_columns) {
    std::array<float, panel_columns> values{};
    std::copy_n(&row[first], std::min(panel_columns, std::ssize(row) - first), values.begin());
    float* into = panels + first * rank + term * panel_columns;
    std::ranges::copy(values, into);
    for (int64_t lane = 0; dtype == DType::bfloat16 && lane < half_panel; ++lane) {
      into[lane] = values[2 * lane];
      into[half_panel + lane] = values[2 * lane + 1];
    }
  }
}

void Product::add_to(std::span<char* const> rows, int64_t columns, const float* groups, const float* panels,
                     Isa isa) const {
  const int64_t whole = columns / panel_columns;
  run_with(isa, [&](auto vector_bytes) {
    if (dtype == DType::bfloat16) return add_panels<true, vector_bytes / 4>(*this, rows, whole, groups, panels);
    add_panels<false, vector_bytes / 4>(*this, rows, whole, groups, panels);
  });
  // The last columns go through a panel of their own.
  const int64_t done_bytes = whole * panel_columns * item_bytes(dtype);
  const int64_t left_bytes = columns * item_bytes(dtype) - done_bytes;
  for (size_t first = 0; left_bytes != 0 && first < rows.size(); first += group_rows) {
    std::array<std::array<char, 4 * panel_columns>, group_rows> ends{};
    const std::array own{ends[0].data(), ends[1].data(), ends[2].data(), ends[3].data()};
    for (size_t row = 0; row < group_rows; ++row) std::memcpy(own[row], rows[first + row] + done_bytes, left_bytes);
    add_to(own, panel_columns, groups + first * rank, panels + whole * panel_columns * rank, isa);
    for (size_t row = 0; row < group_rows; ++row) std::memcpy(rows[first + row] + done_bytes, own[row], left_bytes);
  }
}

}  // namespace reshard
