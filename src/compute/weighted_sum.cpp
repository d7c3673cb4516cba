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
    const int64_t step = round_up(std::max(4 * work.read.elements_at_once / std::ssize(terms_), 8 * kib), 64);
    int64_t bytes_of_element = 0;
    for (const Term& term : terms_) bytes_of_element += item_bytes(term.tensor.dtype);
    for (int64_t first = work.wanted.begin; first < work.wanted.end; first += step) {
      const Range elements = work.wanted.within({first, first + step});
      const int64_t stride = round_up(elements.size(), 64);
      char* room = work.read.room(0, stride * bytes_of_element);
      std::vector<Summand> summands;
      for (const auto& [tensor, weight] : terms_) {
        work.read.elements({&tensor, work.box}, elements, room);
        summands.push_back({tensor.dtype, std::exchange(room, room + stride * item_bytes(tensor.dtype)), weight});
      }
      divide_weighted_sum(summands, divisor_, work.results(elements));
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
