/// The keys of torch_dist. A tensor of the layers is stacked over them, unless they differ, and one of the experts over
/// those too:
///
///     decoder.layers.[<layer>.][mlp.experts.experts.]<rest>
///
/// Any other value is one item for each place, `<key>/shard_<place>_<shape>`, which holds a list of that one value.
#pragma once

#include "formats/megatron/names.hpp"

namespace reshard::megatron {

/// A key, and a place along its leading axes.
struct Stacked {
  std::string key;
  Dims place;
  Dims shape;

  /// Nothing if it is not the key of such an item.
  [[nodiscard]] static std::optional<Stacked> of_object(const std::string& item_key);
  [[nodiscard]] std::string object_key() const;
  /// The name of what lies there. Throws if the key has other leading axes than the place.
  [[nodiscard]] std::string name() const;
};

[[nodiscard]] Stacked stacked_of(const Name& name, const Args& args, const Scheme& scheme, bool numbers_layers);

[[nodiscard]] size_t stacked_axes(const std::string& key);
/// The tensors that are stacked in one that is named for its key.
[[nodiscard]] std::vector<Tensor> unstack(const Tensor& stacked);

/// Up to 0.14, optimizer state of `shape` is stored as a grid of blocks with one more axis, along which each is flat.
[[nodiscard]] Tensor from_flat_blocks(const Tensor& stored, const Dims& shape);

}  // namespace reshard::megatron
