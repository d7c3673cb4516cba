/// Takes a model and an optimizer out of their state dicts.
#pragma once

#include <string>

#include "pytorch/tensor_tree.hpp"
#include "source/read_options.hpp"

namespace reshard {

/// How the keys of a state dict become names.
struct KeyStyle {
  bool is_final = false;  ///< We wrote them, so they are names already.
  std::string prefix;     ///< A wrapper's prefix, which the format knows to be there.

  [[nodiscard]] std::string name_of(const std::string& key) const;
};

/// Each step adds to the checkpoint, and returns a dict from name to key for the names that are not their keys.
/// A writer that is given that dict restores the keys.
struct StateDictReader {
  Checkpoint& checkpoint;
  const TensorTree& tree;
  Catalog& catalog;
  KeyStyle style;
  bool model_is_in_order = true;  ///< Whether the files keep the order of the modules, which ids count through.

  /// Entries that are one view of one storage become tied.
  /// `named` are further entries, each under its key, that need no place in the tree.
  Value take_model(const Value& state_dict, std::vector<Tensor> named = {}) const;
  /// Call it after `take_model`, since ids are matched with the model's tensors.
  Value take_optimizer(const Value& state_dict, const ReadOptions& options) const;
};

/// Whether `value` is a dict from names to tensors, at least in part.
[[nodiscard]] bool is_state_dict(const Value& value);

}  // namespace reshard
