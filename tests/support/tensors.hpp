/// Small models in memory, in which every element is another number.
#pragma once

#include <map>

#include "model/checkpoint.hpp"

namespace reshard::test {

using Numbers = std::vector<float>;

struct SmallModel {
  /// The next numbers, counted from 1.
  [[nodiscard]] Tensor counting(const std::string& name, const Dims& shape);
  void add(const std::string& name, const Dims& shape) { checkpoint.main().tensors.push_back(counting(name, shape)); }
  /// Gives each tensor a moment, a step and a place in one group.
  void add_optimizer();

  /// In row-major order. It follows the pieces by itself, and uses none of the engine.
  [[nodiscard]] Numbers numbers_of(const Tensor& tensor) const;
  /// The shape and numbers of each tensor of the main model and its optimizer, by key.
  [[nodiscard]] std::map<std::string, std::pair<Dims, Numbers>> all() const;

  Catalog catalog;
  Checkpoint checkpoint;
  float last = 0;
};

}  // namespace reshard::test
