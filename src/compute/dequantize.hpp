/// Turns a quantised model into a plain one: FP8 with block, row or tensor scales, and MXFP4.
#pragma once

#include "compute/formula.hpp"
#include "model/checkpoint.hpp"

namespace reshard {

/// None if the config has no `quantization_config`.
[[nodiscard]] Value quantization_in(const Value& config);
[[nodiscard]] Value without_quantization(const Value& config);

/// One of them, or null if the model has none.
[[nodiscard]] const Tensor* quantised_weight_in(const Part& part);
/// Throws, with `remedy`, if the model has quantised weights.
void refuse_if_quantised(const Part& part, std::string_view remedy);

/// The weights get the dtype that is asked for, or else that of the model's other tensors. Their scales go. Tells
/// whether there were any.
bool dequantize(Checkpoint& checkpoint, const Value& quantization, const Computer& computer);

}  // namespace reshard
