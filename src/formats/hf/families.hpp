/// The tensors of well-known model families, as functions of their configs.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/value.hpp"

namespace reshard::hf {

struct Family {
  std::string prefix;                ///< Of the base model's tensors, in a class with a head.
  std::map<std::string, Dims> base;  ///< Without that prefix.
  std::string head;                  ///< The language-model head's weight, which has the embedding's shape.
  Dims head_shape;
};

/// Nothing for a family that is not known, or a config that leaves a size to the defaults of its class.
[[nodiscard]] std::optional<Family> family_of(const Value& config);

}  // namespace reshard::hf
