#include "compute/weighted_sum.hpp"

#include <algorithm>

#include "kernels/arithmetic.hpp"

namespace reshard {
namespace {

class WeightedSum final : public Formula {
 public:
  WeightedSum(std::vector<Term> terms, double divisor) : terms_(std::move(terms)), divisor_(divisor) {}

  [[nodiscard]] std::vector<Region> operands(const Box& box) const override {
    std::vector<Region> regions;
    for (const Term& term : terms_) regions.push_back({&term.tensor, box});
    return regions;
  }

  void compute(const Calculation& work) const override {
    const int64_t step = work.read.elements_at_once;
    for (int64_t first = work.wanted.begin; first < work.wanted.end; first += step) {
      const Range elements = work.wanted.within({first, first + step});
      const std::span sums = work.room<double>(0, elements.size());
      std::ranges::fill(sums, -0.0);  // Only this zero leaves the sign of every other as it is.
      for (const auto& [tensor, weight] : terms_)
        add_weighted(tensor.dtype, work.fetch(1, {&tensor, work.box}, elements), weight, sums);
      store_quotients(sums, divisor_, work.dtype, work.into + (first - work.wanted.begin) * item_bytes(work.dtype));
    }
  }

 private:
  std::vector<Term> terms_;
  double divisor_;
};

}  // namespace

Tensor weighted_sum(const Tensor& like, std::vector<Term> terms, double divisor, const Computer& computer) {
  // Checkpoints of one run are cut alike, so each piece needs one file of each, and those lie on one node.
  std::vector<Box> boxes;
  for (const Piece& piece : terms.back().tensor.pieces) boxes.push_back(piece.box());
  return computer.make(like, std::make_shared<WeightedSum>(std::move(terms), divisor), std::move(boxes));
}

}  // namespace reshard
