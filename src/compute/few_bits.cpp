#include "compute/few_bits.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic.hpp"
#include "kernels/plane.hpp"

namespace reshard {
namespace {

class ScaledCodes final : public Formula {
 public:
  ScaledCodes(Tensor codes, Tensor scales, ScaleBlock block)
      : codes_(std::move(codes)),
        scales_(item_bytes(scales.dtype) == 1 ? std::move(scales) : in_dtype(std::move(scales), DType::float32)),
        block_(block),
        values_in_byte_(is_float8(codes_.dtype) ? 1 : 2),
        width_(codes_.shape[2] * values_in_byte_) {}

  [[nodiscard]] std::vector<Region> operands(const Box& /*box*/) const override {
    return {Region::whole(codes_), Region::whole(scales_)};
  }

  void compute(const Calculation& work) const override {
    const Range bytes{work.wanted.begin / values_in_byte_, divide_up(work.wanted.end, values_in_byte_)};
    const Range scales{first_scale_of(work.wanted.begin / width_),
                       first_scale_of((work.wanted.end - 1) / width_) + scales_.shape[2]};
    const float* factors = factors_in(work, scales);
    const char* codes = work.fetch(0, Region::whole(codes_), bytes);
    for_each_row(work.wanted, width_, [&](int64_t row, Range columns) {
      const int64_t first = row * width_ + columns.begin;
      scale_values(values_in_byte_ == 1 ? codes_.dtype : DType::float4_e2m1fn_x2,
                   codes + (first / values_in_byte_ - bytes.begin),
                   {factors + (first_scale_of(row) - scales.begin), columns.begin, block_.columns},
                   work.results({first, first + columns.size()}));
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
    int64_t held_expert = -1;
    const char* turned = nullptr;
    for_each_row(work.wanted, out_, [&](int64_t row, Range columns) {
      if (std::exchange(held_expert, row / rows) != row / rows) turned = turned_bytes_of(work, held_expert);
      const char* codes = turned + row % rows / 4 * 2 * out_;
      const char* exponents = turned + (groups_ * group_bytes + row % rows / (2 * group_bytes)) * out_;
      decode_mxfp4(codes + 2 * columns.begin, row % 4, exponents + columns.begin,
                   work.results({row * out_ + columns.begin, row * out_ + columns.end}));
    });
  }

 private:
  static constexpr int64_t group_bytes = 16;

  /// The codes as 16-bit words of shape [in / 4, out], and after them the exponents as [in / 32, out].
  [[nodiscard]] const char* turned_bytes_of(const Calculation& work, int64_t expert) const {
    const int64_t step = round_up(divide_up(8 * work.read.elements_at_once, groups_ * group_bytes), 64);
    const auto load = [&](int64_t part, char* all) {
      const Range rows = Range{0, out_}.within({part * step, (part + 1) * step});
      const auto turn = [&](const Tensor& tensor, int64_t width, int64_t item, char* into) {
        const char* stored = work.fetch(0, Region::whole(tensor),
                                        {(expert * out_ + rows.begin) * width, (expert * out_ + rows.end) * width});
        copy_plane(stored, into + rows.begin * item, item, {width / item, item, out_ * item},
                   {rows.size(), width, item});
      };
      turn(blocks_, groups_ * group_bytes, 2, all);
      turn(exponents_, groups_, 1, all + groups_ * group_bytes * out_);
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
