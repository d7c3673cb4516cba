/// How AutoTP has cut each parameter, which DeepSpeed records in the model's files.
#pragma once

#include "model/value.hpp"

namespace reshard::zero {

/// Split rules for the parameters of `universal_checkpoint_info`, as far as a rule can say where each piece lies. None
/// if it has no `affine_map`.
[[nodiscard]] Value recorded_splits(const Value& info, int64_t ranks);

}  // namespace reshard::zero
