/// DCP stores a tree as a flat list of items, each under its path joined with dots.
#pragma once

#include <functional>

#include "formats/shared/dcp/metadata.hpp"

namespace reshard::dcp {

/// Gives items without a path the key itself or, where the keys spell out a model and its optimizer, that path.
void guess_missing_paths(std::vector<Item>& items);

/// Puts `value` into the dict `root`, making dicts and lists on the way. Throws if the place is taken.
void insert_at(Value root, const TreePath& path, const Value& value, size_t longest_list);

/// Whether torch 2.4 and later would flatten `value` further, and not store it as one item.
[[nodiscard]] bool would_be_flattened(const Value& value);

/// Calls `emit` on each item of the tree. `whole_items` is a list of paths at which to stop early.
void flatten(const Value& root, const Value& whole_items,
             const std::function<void(const TreePath&, const Value&)>& emit);

/// torchtitan's optimizer is one dict of `state.<name>.<slot>` and `param_groups.<name>.<option>`.
[[nodiscard]] bool is_flat_optimizer(const Value& value);
/// Parameters with equal options form a group.
[[nodiscard]] Value unflatten_optimizer(const Value& flat);
[[nodiscard]] Value flatten_optimizer(const Value& state_dict);

}  // namespace reshard::dcp
