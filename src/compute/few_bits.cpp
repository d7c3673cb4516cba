#include "compute/few_bits.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic.hpp"
#include "kernels/plane.hpp"

namespace reshard {
namespace {

/// So many stay in the first-level cache between the steps.
constexpr int64_t values_at_once = 4096;

class ScaledCodes final : public Formula {
 public:
  ScaledCodes(Tensor codes, Tensor scales, ScaleBlock block)
      : codes_(std::move(codes)),
        scales_(item_bytes(scales.dtype) == 1 ? std::move(scales) : as_float32(std::move(scales))),
        block_(block),
        values_in_byte_(is_float8(codes_.dtype) ? 1 : 2),
        width_(codes_.shape[2] * values_in_byte_) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(codes_), Region::whole(scales_)};
  }

  void compute(const Calculation& work) const override {
    const Range bytes{work.wanted.begin / values_in_byte_, divide_up(work.wanted.end, values_in_byte_)};
    const Range elements{bytes.begin * values_in_byte_, bytes.end * values_in_byte_};
    const Range scales{first_scale_of(elements.begin / width_),
                       first_scale_of((elements.end - 1) / width_) + scales_.shape[2]};
    const float* factors = factors_in(work, scales);
    const char* codes = work.fetch(0, Region::whole(codes_), bytes);
    const std::span room = work.room<float>(2, values_at_once);
    for_each_row(elements, width_, [&](int64_t row, Range columns) {
      for (int64_t column = columns.begin; column < columns.end; column += values_at_once) {
        const std::span values = room.first(std::min(values_at_once, columns.end - column));
        const char* from = codes + (row * width_ + column) / values_in_byte_ - bytes.begin;
        if (values_in_byte_ == 1) {
          to_floats(codes_.dtype, from, values);
        } else {
          unpack_float4(from, values);
        }
        scale_runs(values, factors + (first_scale_of(row) - scales.begin), column, block_.columns);
        work.put(row * width_ + column, values);
      }
    });
  }

 private:
  /// Rows are counted through the whole stack.
  [[nodiscard]] int64_t first_scale_of(int64_t row) const {
    return (row / codes_.shape[1] * scales_.shape[1] + row % codes_.shape[1] / block_.rows) * scales_.shape[2];
  }

  [[nodiscard]] const float* factors_in(const Calculation& work, Range scales) const {
    if (scales_.dtype == DType::float32)
      return reinterpret_cast<const float*>(work.fetch(1, Region::whole(scales_), scales));
    const auto* exponents = reinterpret_cast<const std::uint8_t*>(work.fetch(0, Region::whole(scales_), scales));
    const std::span factors = work.room<float>(1, scales.size());
    const bool has_nan = scales_.dtype == DType::float8_e8m0fnu;
    std::transform(exponents, exponents + scales.size(), factors.begin(), [=](uint32_t exponent) {
      return exponent == 0 ? 0x1p-127F : exponent == 255 && has_nan ? NAN : std::bit_cast<float>(exponent << 23);
    });
    return factors.data();
  }

  Tensor codes_;
  Tensor scales_;
  ScaleBlock block_;
  int64_t values_in_byte_;
  int64_t width_;
};

/// A row of the result has a little of every stored row, so an expert's bytes are held. It is those that are
/// transposed, and not the values, which take four times the room.
class Mxfp4Experts final : public Formula {
 public:
  Mxfp4Experts(Tensor blocks, Tensor exponents)
      : blocks_(std::move(blocks)),
        exponents_(std::move(exponents)),
        out_(blocks_.shape[1]),
        groups_(blocks_.shape[2]) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(blocks_), Region::whole(exponents_)};
  }
  [[nodiscard]] int64_t held_bytes() const override { return out_ * groups_ * (group_bytes + 1); }

  void compute(const Calculation& work) const override {
    const int64_t rows = groups_ * 2 * group_bytes;
    const std::span room = work.room<float>(1, out_);
    int64_t held_expert = -1;
    const char* turned = nullptr;
    for_each_row(work.wanted, out_, [&](int64_t row, Range columns) {
      if (std::exchange(held_expert, row / rows) != row / rows) turned = turned_bytes_of(work, held_expert);
      const char* codes = turned + row % rows / 2 * out_;
      const char* exponents = turned + (groups_ * group_bytes + row % rows / (2 * group_bytes)) * out_;
      const std::span values = room.first(columns.size());
      decode_mxfp4(codes + columns.begin, row % 2 != 0, exponents + columns.begin, values);
      work.put(row * out_ + columns.begin, values);
    });
  }

 private:
  static constexpr int64_t group_bytes = 16;

  /// The codes as [in / 2, out], and after them the exponents as [in / 32, out].
  [[nodiscard]] const char* turned_bytes_of(const Calculation& work, int64_t expert) const {
    const int64_t step = round_up(divide_up(8 * work.read.elements_at_once, groups_ * group_bytes), 64);
    const auto load = [&](int64_t part, char* all) {
      const Range rows = Range{0, out_}.within({part * step, (part + 1) * step});
      const auto turn = [&](const Tensor& tensor, int64_t width, char* into) {
        const char* stored = work.fetch(0, Region::whole(tensor),
                                        {(expert * out_ + rows.begin) * width, (expert * out_ + rows.end) * width});
        copy_plane(stored, into + rows.begin, 1, {width, 1, out_}, {rows.size(), width, 1});
      };
      turn(blocks_, groups_ * group_bytes, all);
      turn(exponents_, groups_, all + groups_ * group_bytes * out_);
    };
    return work.hold(expert, divide_up(out_, step)).complete(load);
  }

  Tensor blocks_;
  Tensor exponents_;
  int64_t out_;
  int64_t groups_;
};

}  // namespace

Tensor scaled_codes(const Tensor& like, Tensor codes, Tensor scales, ScaleBlock block, const Computer& computer) {
  return computer.make(like, std::make_shared<ScaledCodes>(std::move(codes), std::move(scales), block));
}

Tensor mxfp4_experts(const Tensor& like, Tensor blocks, Tensor exponents, const Computer& computer) {
  return computer.make(like, std::make_shared<Mxfp4Experts>(std::move(blocks), std::move(exponents)));
}

}  // namespace reshard
