/// Tells a quantised model from one that merely has tensors of few bits.
#pragma once

#include <map>

#include "model/checkpoint.hpp"

namespace reshard {

/// The names of the scales, zero points and tables that belong to a quantised weight, each with that weight.
[[nodiscard]] std::map<std::string, const Tensor*> scales_in(const Part& part);

}  // namespace reshard
