#include "compute/low_rank.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/product.hpp"
#include "kernels/statistics.hpp"

namespace reshard {
namespace {

Range rows_around(Range elements, int64_t width) { return {elements.begin / width, divide_up(elements.end, width)}; }

const float* floats_of(const Calculation& work, int slot, const Tensor& tensor, Range elements) {
  return reinterpret_cast<const float*>(work.fetch(slot, Region::whole(tensor), elements));
}

class LowRankSum final : public Formula {
 public:
  /// The matrix has the dtype of the result.
  LowRankSum(Tensor matrix, const LowRankUpdate& update)
      : matrix_(std::move(matrix)),
        left_(in_dtype(update.left, DType::float32)),
        right_(in_dtype(update.right, DType::float32)),
        product_{matrix_.dtype, right_.shape[0], static_cast<float>(update.scale)},
        width_(right_.shape[1]) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(matrix_), Region::whole(left_), Region::whole(right_)};
  }
  [[nodiscard]] int64_t held_bytes() const override {
    return 4 * product_.rank * round_up(width_, Product::panel_columns);
  }

  void compute(const Calculation& work) const override {
    const int64_t rank = product_.rank;
    const float* panels = right_in_panels(work);
    const Range rows = rows_around(work.wanted, width_);
    const int64_t height = round_up(rows.size(), Product::group_rows);
    const std::span groups = work.room<float>(1, height * rank);
    product_.pack_left(
        {floats_of(work, 0, left_, {rows.begin * rank, rows.end * rank}), static_cast<size_t>(rows.size() * rank)},
        groups.data());
    work.read.elements(Region::whole(matrix_), work.wanted, work.into);

    // The first and the last row may be wanted only in part, and go through spare rows, as do those that fill the
    // group.
    const int64_t item = item_bytes(work.dtype);
    const int64_t from =
        rows.size() == 1 ? work.wanted.begin % width_ / Product::panel_columns * Product::panel_columns : 0;
    const int64_t columns = rows.size() == 1 ? work.wanted.end - rows.begin * width_ - from : width_;
    const std::span spare = work.room<char>(2, 3 * columns * item);
    std::ranges::fill(spare, 0);
    std::vector<char*> starts(height, &spare[2 * columns * item]);
    std::vector<std::pair<char*, Results>> parts;
    for_each_row(work.wanted, width_, [&](int64_t row, Range own) {
      const Results results = work.results({row * width_ + own.begin, row * width_ + own.end});
      char*& start = starts[row - rows.begin] = results.bytes;
      if (own.size() == columns) return;
      start = &spare[parts.size() * columns * item];
      std::copy_n(results.bytes, results.count * item,
                  parts.emplace_back(start + (own.begin - from) * item, results).first);
    });
    product_.add_to(starts, columns, groups.data(), panels + from * rank);
    for (const auto& [part, results] : parts) std::copy_n(part, results.count * item, results.bytes);
  }

 private:
  [[nodiscard]] const float* right_in_panels(const Calculation& work) const {
    const int64_t step = divide_up(2 * work.read.elements_at_once, width_);
    const auto load = [&](int64_t part, char* all) {
      const Range terms = Range{0, product_.rank}.within({part * step, (part + 1) * step});
      const float* row = floats_of(work, 0, right_, {terms.begin * width_, terms.end * width_});
      for (int64_t term = terms.begin; term < terms.end; ++term, row += width_)
        product_.pack_right(term, {row, static_cast<size_t>(width_)}, reinterpret_cast<float*>(all));
    };
    return reinterpret_cast<const float*>(work.hold(0, divide_up(product_.rank, step)).complete(load));
  }

  Tensor matrix_;
  Tensor left_;
  Tensor right_;
  Product product_;
  int64_t width_;
};

float factor_for(float magnitude, double squares) { return magnitude / static_cast<float>(std::sqrt(squares)); }

/// Brings each row or each column of a float32 matrix to a given length.
class Rescaled final : public Formula {
 public:
  Rescaled(Tensor matrix, Tensor magnitudes, bool scales_columns)
      : matrix_(std::move(matrix)),
        magnitudes_(in_dtype(std::move(magnitudes), DType::float32)),
        width_(matrix_.shape[1]),
        scales_columns_(scales_columns) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(matrix_), Region::whole(magnitudes_)};
  }
  [[nodiscard]] int64_t held_bytes() const override { return scales_columns_ ? 4 * width_ : 0; }

  void compute(const Calculation& work) const override {
    const Range rows = rows_around(work.wanted, width_);
    const float* factors = scales_columns_ ? factors_of_columns(work) : nullptr;
    const float* magnitudes = scales_columns_ ? nullptr : floats_of(work, 1, magnitudes_, rows);
    visit_rows(work, rows, [&](int64_t row, std::span<float> values) {
      const auto* bytes = reinterpret_cast<const char*>(values.data());
      float factor = 0;
      if (!scales_columns_) {
        const Sums sums = sums_of(DType::float32, {bytes, values.size_bytes()});
        factor = factor_for(magnitudes[row - rows.begin], sums.finite == width_ ? sums.squares : NAN);
      }
      const Range part = work.wanted.within({row * width_, (row + 1) * width_});
      const int64_t column = part.begin - row * width_;
      scale_values(DType::float32, bytes + 4 * column,
                   scales_columns_ ? RunFactors{factors, column, 1} : RunFactors{&factor, column, width_},
                   work.results(part));
    });
  }

 private:
  void visit_rows(const Calculation& work, Range rows,
                  const std::function<void(int64_t, std::span<float>)>& visit) const {
    const int64_t step = round_up(divide_up(8 * work.read.elements_at_once, width_), Product::group_rows);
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
  const auto sum = [&](const Tensor& like) {
    return computer.make(like, std::make_shared<LowRankSum>(in_dtype(matrix, computer.stored_for(like.dtype)), update));
  };
  if (!update.magnitudes) return sum(matrix);
  return computer.make(matrix, std::make_shared<Rescaled>(sum(in_dtype(matrix, DType::float32)), *update.magnitudes,
                                                          update.scales_columns));
}

}  // namespace reshard
