/// The modules that verl has FSDP1 wrap, and where their parameters lie.
#pragma once

#include "model/tensor.hpp"

namespace reshard::verl {

using Unit = std::vector<const Tensor*>;

/// The root, then each layer, followed by each of its LoRA matrices.
[[nodiscard]] std::vector<Unit> units_of(const std::vector<const Tensor*>& parameters);

struct Slice {
  int64_t length = 0;       ///< With its padding.
  std::vector<Range> held;  ///< The elements that it has of each parameter.
};

[[nodiscard]] Slice slice_of(const Unit& unit, int64_t alignment, int64_t group, int64_t rank);

}  // namespace reshard::verl
