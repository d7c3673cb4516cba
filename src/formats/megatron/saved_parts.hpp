/// Fused tensors whose parts torch_dist and fsdp_dtensor save under keys of their own: the whole's key with an ending.
#pragma once

#include "formats/megatron/names.hpp"

namespace reshard::megatron {

/// A run of the rows of a fused tensor.
struct SavedPart {
  std::string ending;
  Range rows;
};

/// The parts of a projection or convolution of Mamba or a gated delta net. Empty for any other tensor. Throws if the
/// rules do not know how long they are.
[[nodiscard]] std::vector<SavedPart> saved_parts(const Tensor& tensor, const Rules& rules);

/// The key of a whole, and the endings of all its parts.
struct KeyOfParts {
  std::string whole;
  std::vector<std::string> endings;

  /// Nothing unless `key` is that of one such part, or of one half of a gated weight. `keys` has all the keys beside
  /// it.
  [[nodiscard]] static std::optional<KeyOfParts> of(const std::string& key, const Value& keys);
};

}  // namespace reshard::megatron
