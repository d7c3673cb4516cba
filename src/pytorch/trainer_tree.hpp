/// The tree that a training script saves: a model, an optimizer and whatever else, under keys of the script's choice.
#pragma once

#include <optional>

#include "pytorch/state_dict_reader.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard {

/// Where the parts lie. The empty path is the root.
struct TreePlaces {
  std::optional<TreePath> model;
  std::optional<TreePath> optimizer;
};

/// The places that `wanted` accepts, the shallowest first. It does not look inside those, nor inside optimizers.
[[nodiscard]] std::vector<TreePath> search_tree(const Value& root,
                                                const std::function<bool(const Value&, const TreePath&)>& wanted);

/// Looks under the usual keys, also inside wrappers such as `app` or `state`, unless the user has named the keys.
/// Throws if that leaves several state dicts to choose from.
[[nodiscard]] TreePlaces locate_parts(const Value& root, const ReadOptions& options, Notes& notes);

/// Takes the model and the optimizer, and adds the rest of the tree to the checkpoint's `state`.
/// Returns the arrangement, a dict for `native` with which `build_tree` puts the tree together again.
Value take_tree(const StateDictReader& reader, const TreePlaces& places, const ReadOptions& options);

[[nodiscard]] Value arrangement_of(const TreePlaces& places);
/// Puts the parts that the arrangement has a place for into `state`, which is some or all of the checkpoint's.
[[nodiscard]] Value build_tree(const StateDictWriter& writer, const Value& arrangement, const Value& state);
/// The same, into the part of the state that came from the arrangement's own tree.
[[nodiscard]] Value build_tree(const StateDictWriter& writer, const Value& arrangement);

}  // namespace reshard
