#include "compute/low_rank.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic.hpp"
#include "kernels/statistics.hpp"

namespace reshard {
namespace {

/// The rows that `elements` touch, with all their columns, unless there is only one.
Box rows_around(Range elements, int64_t width) {
  const Range rows{elements.begin / width, divide_up(elements.end, width)};
  return rows.size() == 1 ? Box{{rows.begin, elements.begin % width}, {1, elements.size()}}
                          : Box{{rows.begin, 0}, {rows.size(), width}};
}

const float* floats_of(const Calculation& work, int slot, const Tensor& tensor, Range elements) {
  return reinterpret_cast<const float*>(work.fetch(slot, Region::whole(tensor), elements));
}

class LowRankSum final : public Formula {
 public:
  LowRankSum(Tensor matrix, const LowRankUpdate& update)
      : matrix_(std::move(matrix)),
        left_(as_float32(update.left)),
        right_(as_float32(update.right)),
        scale_(static_cast<float>(update.scale)),
        rank_(right_.shape[0]),
        width_(right_.shape[1]) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(matrix_), Region::whole(left_), Region::whole(right_)};
  }
  [[nodiscard]] int64_t held_bytes() const override { return 4 * rank_ * round_up(width_, panel_columns); }

  void compute(const Calculation& work) const override {
    const float* right = right_in_panels(work);
    const Box band = rows_around(work.wanted, width_);
    const float* left = left_in_groups(work, band.along(0));
    const char* base = work.fetch(0, Region::whole(matrix_), work.wanted);
    const std::span product = work.room<float>(2, product_rows * strip_columns);
    // A strip of the right factor stays in the cache while all the rows pass.
    for (int64_t column = band.origin[1] / panel_columns * panel_columns; column < band.along(1).end;
         column += strip_columns) {
      const int64_t columns = std::min(strip_columns, band.along(1).end - column);
      const int64_t panels = divide_up(columns, panel_columns);
      for (int64_t row = 0; row < band.shape[0]; ++row) {
        if (row % product_rows == 0)
          multiply_panels(left + row * rank_, right + column * rank_, rank_, panels, product.data());
        const int64_t first = (band.origin[0] + row) * width_ + column;
        const Range part = work.wanted.within({first, first + columns});
        if (part.empty()) continue;
        const std::span values =
            product.subspan(row % product_rows * panels * panel_columns + part.begin - first, part.size());
        scale_and_add(matrix_.dtype, base + (part.begin - work.wanted.begin) * item_bytes(matrix_.dtype), scale_,
                      values);
        work.put(part.begin, values);
      }
    }
  }

 private:
  static constexpr int64_t strip_columns = 512;

  [[nodiscard]] const float* right_in_panels(const Calculation& work) const {
    const int64_t terms_at_once = std::max<int64_t>(1, work.read.elements_at_once / width_);
    const auto load = [&](int64_t part, char* all) {
      const Range terms = Range{0, rank_}.within({part * terms_at_once, (part + 1) * terms_at_once});
      const float* row = floats_of(work, 0, right_, {terms.begin * width_, terms.end * width_});
      for (int64_t term = terms.begin; term < terms.end; ++term, row += width_) {
        for (int64_t column = 0; column < width_; column += panel_columns) {
          float* into = reinterpret_cast<float*>(all) + column * rank_ + term * panel_columns;
          std::fill(std::copy_n(row + column, std::min(panel_columns, width_ - column), into), into + panel_columns, 0);
        }
      }
    };
    return reinterpret_cast<const float*>(work.hold(0, divide_up(rank_, terms_at_once)).complete(load));
  }

  [[nodiscard]] const float* left_in_groups(const Calculation& work, Range rows) const {
    const float* plain = floats_of(work, 0, left_, {rows.begin * rank_, rows.end * rank_});
    const std::span groups = work.room<float>(1, round_up(rows.size(), product_rows) * rank_);
    std::ranges::fill(groups.last(product_rows * rank_), 0);
    for (int64_t row = 0; row < rows.size(); ++row) {
      float* into = &groups[(row - row % product_rows) * rank_ + row % product_rows];
      for (int64_t term = 0; term < rank_; ++term) into[term * product_rows] = plain[row * rank_ + term];
    }
    return groups.data();
  }

  Tensor matrix_;
  Tensor left_;
  Tensor right_;
  float scale_;
  int64_t rank_;
  int64_t width_;
};

float factor_for(float magnitude, double squares) { return magnitude / static_cast<float>(std::sqrt(squares)); }

/// Brings each row or each column of a float32 matrix to a given length.
class Rescaled final : public Formula {
 public:
  Rescaled(Tensor matrix, Tensor magnitudes, bool scales_columns)
      : matrix_(std::move(matrix)),
        magnitudes_(as_float32(std::move(magnitudes))),
        width_(matrix_.shape[1]),
        scales_columns_(scales_columns) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(matrix_), Region::whole(magnitudes_)};
  }
  [[nodiscard]] int64_t held_bytes() const override { return scales_columns_ ? 4 * width_ : 0; }

  void compute(const Calculation& work) const override {
    const Range rows = rows_around(work.wanted, width_).along(0);
    const float* factors = scales_columns_ ? factors_of_columns(work) : nullptr;
    const float* magnitudes = scales_columns_ ? nullptr : floats_of(work, 1, magnitudes_, rows);
    visit_rows(work, rows, [&](int64_t row, std::span<float> values) {
      if (scales_columns_) {
        scale_runs(values, factors, 0, 1);
      } else {
        const Sums sums = sums_of(DType::float32, {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
        const float factor = factor_for(magnitudes[row - rows.begin], sums.finite == width_ ? sums.squares : NAN);
        scale_runs(values, &factor, 0, width_);
      }
      work.put(row * width_, values);
    });
  }

 private:
  void visit_rows(const Calculation& work, Range rows,
                  const std::function<void(int64_t, std::span<float>)>& visit) const {
    const int64_t step = round_up(divide_up(8 * work.read.elements_at_once, width_), product_rows);
    for (int64_t first = rows.begin; first < rows.end; first += step) {
      const int64_t count = std::min(step, rows.end - first);
      const std::span values = work.room<float>(0, count * width_);
      work.read.elements(Region::whole(matrix_), {first * width_, (first + count) * width_},
                         reinterpret_cast<char*>(values.data()));
      for (int64_t row = 0; row < count; ++row) visit(first + row, values.subspan(row * width_, width_));
    }
  }

  /// It takes a pass over the whole matrix.
  [[nodiscard]] const float* factors_of_columns(const Calculation& work) const {
    const auto load = [&](int64_t /*part*/, char* all) {
      std::vector<double> squares(width_);
      visit_rows(work, {0, matrix_.shape[0]}, [&](int64_t /*row*/, std::span<const float> values) {
        for (size_t i = 0; i < values.size(); ++i) squares[i] += double{values[i]} * values[i];
      });
      const float* magnitudes = floats_of(work, 1, magnitudes_, {0, width_});
      std::transform(magnitudes, magnitudes + width_, squares.begin(), reinterpret_cast<float*>(all), factor_for);
    };
    return reinterpret_cast<const float*>(work.hold(0, 1).complete(load));
  }

  Tensor matrix_;
  Tensor magnitudes_;
  int64_t width_;
  bool scales_columns_;
};

}  // namespace

Tensor updated(const Tensor& matrix, const LowRankUpdate& update, const Computer& computer) {
  const auto sum = std::make_shared<LowRankSum>(matrix, update);
  if (!update.magnitudes) return computer.make(matrix, sum);
  return computer.make(matrix, std::make_shared<Rescaled>(computer.make(as_float32(matrix), sum), *update.magnitudes,
                                                          update.scales_columns));
}

}  // namespace reshard
