#include "pytorch/trainer_tree.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {
namespace {

constexpr size_t deepest_place = 4;
constexpr std::array model_keys{"model", "state_dict", "model_state_dict", "model_state", "module", "net", "network"};

std::string list_paths(const std::vector<TreePath>& paths) {
  std::vector<std::string> names;
  for (const TreePath& path : paths) names.push_back(to_string(path));
  return list_some(names, 5);
}

TreePath named_place(const Value& root, const std::string& key, std::string_view option,
                     bool (*is_part)(const Value&)) {
  const auto found = search_tree(root, [&](const Value&, const TreePath& path) { return to_string(path) == key; });
  if (!found.empty() && is_part(*find_at(root, found.front()))) return found.front();
  const auto others =
      search_tree(root, [&](const Value& part, const TreePath& path) { return !path.empty() && is_part(part); });
  throw usage_error("{} names '{}', but the checkpoint has {}", option, key,
                    others.empty() ? "no such part" : "only " + list_paths(others));
}

std::optional<TreePath> locate_model(const Value& root, Notes& notes) {
  const auto priority = [](const TreePath& path) {
    return std::ranges::find_if(model_keys, [&](const char* key) { return !path.empty() && path.back() == key; });
  };
  const auto usual = search_tree(root, [&](const Value& part, const TreePath& path) {
    return priority(path) != model_keys.end() && is_state_dict(part);
  });
  // Dotted names at the top are a module's own, whatever lies further down.
  const bool root_is_model =
      is_state_dict(root) && std::ranges::any_of(root.entries(), [](const Value::Entry& entry) {
        return entry.second.is_tensor() && entry.first.is_text() && contains(entry.first.as_text(), ".");
      });
  if (!usual.empty() && (!root_is_model || usual.front().size() == 1)) {
    TreePath best =
        std::ranges::min(usual, {}, [&](const TreePath& path) { return std::pair(path.size(), priority(path)); });
    const auto rivals = std::ranges::count_if(
        usual, [&](const TreePath& path) { return path.size() == best.size() && priority(path) == priority(best); });
    if (rivals > 1) throw input_error("holds several models, {}; choose one with --model-key", list_paths(usual));
    return best;
  }
  if (root_is_model) return TreePath{};
  const auto others = search_tree(
      root, [](const Value& part, const TreePath& path) { return path.size() == 1 && is_state_dict(part); });
  if (others.size() > 1) {
    throw input_error("holds several state dicts, {}; choose the model with --model-key", list_paths(others));
  }
  if (others.empty()) return is_state_dict(root) ? std::optional(TreePath{}) : std::nullopt;
  notes.guessed("the model is the state dict under '{}'; --model-key names another", to_string(others.front()));
  return others.front();
}

/// Lightning's WeightAveraging puts the average in the model's place.
void note_average(const Value& root, Notes& notes) {
  if (is_state_dict(root.get("current_model_state")) && is_state_dict(root.get("state_dict")))
    notes.remark(
        "the model is 'state_dict', the average of the weights; --model-key current_model_state takes the trained "
        "ones");
}

std::optional<TreePath> locate_optimizer(const Value& root, Notes& notes) {
  const auto found =
      search_tree(root, [](const Value& part, const TreePath&) { return is_optimizer_state_dict(part); });
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) {
    notes.remark(
        "of the optimizers {}, the first is the main one, and the others stay in the state; see --optimizer-key",
        list_paths(found));
  }
  return found.front();
}

/// A model at the top shares its dict with everything else. Returns its entries, and leaves the others in `rest`.
Value split_off_model(Value& rest) {
  Value model = Value::ordered_dict();
  Value others = Value::dict();
  model.set_attributes(rest.attributes());
  for (const auto& [key, value] : rest.entries()) {
    const bool belongs =
        value.is_tensor() || is_unsupported_tensor(value) || (key.is_text() && key.as_text().ends_with("_extra_state"));
    (belongs ? model : others).set(key, value);
  }
  rest = others;
  return model;
}

Value with_entries_of(const Value& tree, const Value& part, const Value& path) {
  if (!path.empty()) {
    if (const Value* other = find_at(tree, path.items()); other != nullptr && !other->is_none()) {
      throw input_error("'{}' would be both a state dict and a part of the other state", to_string(path.items()));
    }
    return with_part(tree, path.items(), part);
  }
  Value merged = part.shallow_copy();
  for (const auto& [key, value] : tree.entries()) {
    if (merged.has(key)) throw input_error("{} would be both a tensor and a part of the other state", describe(key));
    merged.set(key, value);
  }
  return merged;
}

}  // namespace

std::vector<TreePath> search_tree(const Value& root, const std::function<bool(const Value&, const TreePath&)>& wanted) {
  std::vector<TreePath> found;
  std::vector<std::pair<Value, TreePath>> level{{root, {}}};
  std::unordered_map<const void*, bool> seen;
  for (size_t depth = 0; depth <= deepest_place; ++depth) {
    std::vector<std::pair<Value, TreePath>> deeper;
    for (const auto& [part, path] : level) {
      const auto descend = [&, &parent = path](const Value& key, const Value& child) {
        if ((!child.is_dict() && !child.is_sequence()) || !seen.emplace(child.identity(), true).second) return;
        deeper.emplace_back(child, parent).second.push_back(key);
      };
      if (wanted(part, path)) {
        found.push_back(path);
      } else if (part.is_sequence()) {
        for (size_t i = 0; i < part.items().size(); ++i) descend(i, part.items()[i]);
      } else if (part.is_dict() && !is_optimizer_state_dict(part)) {
        for (const auto& [key, child] : part.entries()) {
          if (key.is_text()) descend(key, child);
        }
      }
    }
    level = std::move(deeper);
  }
  return found;
}

TreePlaces locate_parts(const Value& root, const ReadOptions& options, Notes& notes) {
  if (!root.is_dict()) {
    throw input_error("expected a dict of tensors, found {}; save a module's state_dict(), not the module",
                      describe(root));
  }
  if (options.model_key.empty()) note_average(root, notes);
  return {options.model_key.empty() ? locate_model(root, notes)
                                    : named_place(root, options.model_key, "--model-key", is_state_dict),
          options.optimizer_key.empty()
              ? locate_optimizer(root, notes)
              : named_place(root, options.optimizer_key, "--optimizer-key", is_optimizer_state_dict)};
}

Value take_tree(const StateDictReader& reader, const TreePlaces& places, const ReadOptions& options) {
  const Value& root = reader.tree.root;
  Value arrangement = arrangement_of(places);
  Value rest = places.optimizer ? without_part(root, *places.optimizer) : root;
  if (places.model) {
    const Value model = places.model->empty() ? split_off_model(rest) : *find_at(root, *places.model);
    if (!places.model->empty()) rest = without_part(rest, *places.model);
    arrangement.set("model_keys", reader.take_model(model));
  }
  if (places.optimizer && options.parts != Parts::model) {
    arrangement.set("optimizer_keys", reader.take_optimizer(*find_at(root, *places.optimizer), options));
  }
  const Value state = reader.tree.attach_to(reader.checkpoint, rest);
  arrangement.set("state_keys", Value::list());
  for (const auto& [key, value] : state.entries()) {
    arrangement.get("state_keys").push_back(key);
    if (reader.checkpoint.state.has(key) && reader.checkpoint.state.at(key) != value) {
      throw input_error("holds {} as {}, but another file holds it as {}; are they from the same step?", describe(key),
                        describe(value), describe(reader.checkpoint.state.at(key)));
    }
    reader.checkpoint.state.set(key, value);
  }
  return arrangement;
}

Value arrangement_of(const TreePlaces& places) {
  Value arrangement = Value::dict();
  if (places.model) arrangement.set("model_path", Value::list(*places.model));
  if (places.optimizer) arrangement.set("optimizer_path", Value::list(*places.optimizer));
  return arrangement;
}

Value build_tree(const StateDictWriter& writer, const Value& arrangement, const Value& state) {
  const Checkpoint& checkpoint = writer.checkpoint;
  Value tree = writer.attached(state);
  if (!checkpoint.main().optimizer().empty() && arrangement.has("optimizer_path")) {
    tree = with_entries_of(tree, writer.optimizer(arrangement.get("optimizer_keys")), arrangement.at("optimizer_path"));
  }
  if (!checkpoint.main().tensors.empty() && arrangement.has("model_path")) {
    tree = with_entries_of(tree, writer.model(arrangement.get("model_keys")), arrangement.at("model_path"));
  }
  return tree;
}

Value build_tree(const StateDictWriter& writer, const Value& arrangement) {
  const Value& state = writer.checkpoint.state;
  return build_tree(writer, arrangement,
                    arrangement.has("state_keys") ? entries_under(state, arrangement.at("state_keys")) : state);
}

}  // namespace reshard
