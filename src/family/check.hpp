/// Holds a model's tensors against its config. transformers checks little: a tensor that it does not find is
/// initialised at random.
#pragma once

#include "family/family.hpp"

namespace reshard::family {

/// By their names without the family's `prefix`. Nothing if the family's file has no shapes, or if the config leaves a
/// size to its class or brings tensors of its own.
[[nodiscard]] std::optional<std::map<std::string, Dims>> shapes_of(const Family& family, const Value& config);

/// The ways in which the tensors contradict the config. Says in `notes` if it cannot check all names and shapes.
[[nodiscard]] std::vector<std::string> contradictions(const Value& config, const std::vector<Tensor>& model,
                                                      Notes& notes);

}  // namespace reshard::family
