/// The arithmetic of LoRA and DoRA, in float32 and in the order that peft has.
#pragma once

#include "compute/formula.hpp"

namespace reshard {

struct LowRankUpdate {
  Tensor left;   ///< [rows, rank]
  Tensor right;  ///< [rank, columns]
  double scale = 1;
  /// For DoRA: the length that each row of the sum is brought to, or each column.
  std::optional<Tensor> magnitudes;
  bool scales_columns = false;
};

/// matrix + scale x left x right.
[[nodiscard]] Tensor updated(const Tensor& matrix, const LowRankUpdate& update, const Computer& computer);

}  // namespace reshard
