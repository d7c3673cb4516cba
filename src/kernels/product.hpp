/// Adds a product of two thin matrices to a third, in place. Each sum is a chain of fused multiply-adds in float32,
/// from the first term on. It is then scaled, added and rounded, so all instruction sets give the same bytes.
#pragma once

#include <span>

#include "base/arithmetic.hpp"
#include "kernels/isa.hpp"
#include "model/dtype.hpp"

namespace reshard {

/// The factors are packed, so that a step finds its terms side by side: the left in groups of rows, and the right in
/// panels of columns.
struct Product {
  static constexpr int64_t group_rows = 4;
  static constexpr int64_t panel_columns = 32;

  DType dtype;  ///< Of the matrix: bfloat16 or float32.
  int64_t rank;
  float scale;

  /// `plain` has whole rows. The last group is filled with zeros.
  void pack_left(std::span<const float> plain, float* groups) const;
  /// One row of the right factor. The last panel is filled with zeros.
  void pack_right(int64_t term, std::span<const float> row, float* panels) const;

  /// `rows` point to `columns` values each, and are a whole number of groups.
  void add_to(std::span<char* const> rows, int64_t columns, const float* groups, const float* panels,
              Isa isa = best_isa()) const;
};

}  // namespace reshard
