#include "formats/shared/dcp/flattening.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "model/value_walk.hpp"

namespace reshard::dcp {
namespace {

constexpr std::string_view state_prefix = "state.";
constexpr std::string_view groups_prefix = "param_groups.";

/// "a.b.c" as "a.b" and "c".
std::pair<std::string, std::string> split_last(std::string_view text) {
  const size_t dot = text.rfind('.');
  if (dot == std::string_view::npos)
    throw input_error("expected an optimizer key of the form <name>.<slot>, found '{}'", text);
  return {std::string(text.substr(0, dot)), std::string(text.substr(dot + 1))};
}

TreePath path_in_optimizer(const std::string& top, std::string_view rest) {
  if (rest.starts_with(state_prefix) && contains(rest.substr(state_prefix.size()), ".")) {
    const auto [name, slot] = split_last(rest.substr(state_prefix.size()));
    return {top, "state", name, slot};
  }
  const std::vector<std::string> parts = split(rest, '.');
  if (parts.size() == 3 && parts[0] == "param_groups" && parse_count(parts[1]))
    return {top, parts[0], *parse_count(parts[1]), parts[2]};
  return {top, rest};
}

/// A Counter or a defaultdict is flattened as any other mapping is.
std::optional<std::vector<Value::Entry>> entries_of_mapping(const Value& value) {
  if (value.is_dict()) return value.entries();
  if (!value.is_object() || value.module() != "collections") return std::nullopt;
  const Object& object = value.as_object();
  if (value.name() == "Counter" && !object.arguments.empty()) return object.arguments.item(0).entries();
  return value.name() == "defaultdict" ? std::optional(object.entries) : std::nullopt;
}

bool holds_tensor_or_mapping(const Value& list, int& depth) {
  const Nesting nesting(depth);
  return list.kind() == Value::Kind::list && std::ranges::any_of(list.items(), [&](const Value& item) {
           return item.is_tensor() || entries_of_mapping(item) || holds_tensor_or_mapping(item, depth);
         });
}

struct Flattener {
  Value whole_items;
  const std::function<void(const TreePath&, const Value&)>& emit;
  TreePath path;
  int depth = 0;

  void descend(const Value& key, const Value& child) {
    const Nesting nesting(depth);
    path.push_back(key);
    if (would_be_flattened(child) && !whole_items.has(Value::tuple(path))) {
      open(child);
    } else {
      emit(path, child);
    }
    path.pop_back();
  }

  void open(const Value& container) {
    if (const auto entries = entries_of_mapping(container)) {
      for (const auto& [key, child] : *entries) descend(to_string(TreePath{key}), child);
    } else {
      for (size_t i = 0; i < container.items().size(); ++i) descend(i, container.items()[i]);
    }
  }
};

}  // namespace

void guess_missing_paths(std::vector<Item>& items) {
  const auto top_of = [](const Item& item) { return item.key.substr(0, item.key.find('.')); };
  std::set<std::string> optimizers;
  std::set<std::string> keys;
  for (const Item& item : items) {
    keys.insert(item.key);
    if (item.path.empty() && item.key.starts_with(top_of(item) + ".param_groups")) optimizers.insert(top_of(item));
  }
  for (Item& item : items) {
    const std::string top = top_of(item);
    if (item.path.empty() && optimizers.contains(top) && top != item.key)
      item.path = path_in_optimizer(top, item.key.substr(top.size() + 1));
  }
  // `model.` is a key of the tree, and no part of the names, if the optimizer's names lack it.
  const bool model_is_nested = std::ranges::any_of(items, [&](const Item& item) {
    return item.path.size() == 4 && item.path[1] == "state" && item.path[2].is_text() &&
           keys.contains("model." + item.path[2].as_text());
  });
  for (Item& item : items) {
    if (!item.path.empty()) continue;
    item.path =
        model_is_nested && item.key.starts_with("model.") ? TreePath{"model", item.key.substr(6)} : TreePath{item.key};
  }
}

void insert_at(Value root, const TreePath& path, const Value& value, size_t longest_list) {
  const auto clash = [&] {
    return input_error("the item '{}' has no place of its own in the tree; the metadata is damaged", to_string(path));
  };
  if (path.size() > max_nesting) throw clash();
  for (size_t i = 0; i < path.size(); ++i) {
    const Value& key = path[i];
    if (key.is_integer() ? root.kind() != Value::Kind::list || static_cast<size_t>(key.as_integer()) > longest_list
                         : !root.is_dict())
      throw clash();
    while (key.is_integer() && std::ssize(root.items()) <= key.as_integer()) root.push_back({});
    Value child = key.is_integer() ? root.item(key.as_integer()) : root.get(key);
    const bool is_last = i + 1 == path.size();
    if (is_last && !child.is_none()) throw clash();
    if (child.is_none()) {
      child = is_last ? value : path[i + 1].is_integer() ? Value::list() : Value::dict();
      if (key.is_integer()) {
        root.set_item(key.as_integer(), child);
      } else {
        root.set(key, child);
      }
    }
    root = child;
  }
}

bool would_be_flattened(const Value& value) {
  int depth = 0;
  return entries_of_mapping(value) || holds_tensor_or_mapping(value, depth);
}

void flatten(const Value& root, const Value& whole_items,
             const std::function<void(const TreePath&, const Value&)>& emit) {
  Flattener flattener{Value::dict(), emit};
  for (const Value& path : whole_items.items()) flattener.whole_items.set(Value::tuple(path.items()), true);
  flattener.open(root);
}

bool is_flat_optimizer(const Value& value) {
  const auto starts_with = [](std::string_view prefix) {
    return [prefix](const Value::Entry& entry) {
      return entry.first.is_text() && entry.first.as_text().starts_with(prefix);
    };
  };
  if (!value.is_dict()) return false;
  const auto options = std::ranges::count_if(value.entries(), starts_with(groups_prefix));
  return options != 0 &&
         options + std::ranges::count_if(value.entries(), starts_with(state_prefix)) == std::ssize(value.entries());
}

Value unflatten_optimizer(const Value& flat) {
  Value state = Value::dict();
  Value options = Value::dict();
  for (const auto& [key, value] : flat.entries()) {
    const bool is_state = key.as_text().starts_with(state_prefix);
    const auto [name, field] = split_last(key.as_text().substr((is_state ? state_prefix : groups_prefix).size()));
    Value& by_name = is_state ? state : options;
    if (!by_name.has(name)) by_name.set(name, Value::dict());
    by_name.get(name).set(field, value);
  }
  std::vector<Value> groups;
  for (const auto& [name, own] : options.entries()) {
    auto group = std::ranges::find(groups, own, [](const Value& known) { return known.without({"params"}); });
    if (group == groups.end()) group = groups.insert(group, with_part(own, {"params"}, Value::list()));
    group->get("params").push_back(name);
  }
  return Value::dict({{"state", state}, {"param_groups", Value::list(groups)}});
}

Value flatten_optimizer(const Value& state_dict) {
  Value flat = Value::dict();
  const auto add = [&](std::string_view prefix, const Value& name, const Value& fields) {
    for (const auto& [field, value] : fields.entries())
      flat.set(std::string(prefix) + to_string(TreePath{name, field}), value);
  };
  for (const auto& [name, slots] : state_dict.at("state").entries()) add(state_prefix, name, slots);
  for (const Value& group : state_dict.at("param_groups").items()) {
    for (const Value& name : group.at("params").items()) add(groups_prefix, name, group.without({"params"}));
  }
  return flat;
}

}  // namespace reshard::dcp
