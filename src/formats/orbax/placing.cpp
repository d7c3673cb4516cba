#include "formats/orbax/placing.hpp"

#include <algorithm>
#include <set>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "formats/orbax/optax.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::orbax {
namespace {

constexpr int list_key_type = 1;
constexpr int dict_key_type = 2;

std::vector<std::string> path_of(const Value& about) {
  std::vector<std::string> path;
  for (const Value& key : about.at("keys").items()) path.push_back(key.at("key").as_text());
  return path;
}

/// Orbax cannot restore a list with a gap, so an item of which nothing is left becomes None.
void fill_gaps_in_lists(const std::vector<Value>& left_out, std::vector<Leaf>& leaves) {
  std::set<std::vector<std::string>> starts;
  for (const Leaf& leaf : left_out.empty() ? std::span<const Leaf>() : leaves) {
    for (auto end = leaf.path.begin(); end != leaf.path.end();) starts.emplace(leaf.path.begin(), ++end);
  }
  std::set<std::vector<std::string>> gaps;
  for (const Value& about : left_out) {
    std::vector<std::string> path;
    Value keys = Value::list();
    for (const Value& key : about.at("keys").items()) {
      path.push_back(key.at("key").as_text());
      keys.push_back(key);
      if (starts.contains(path)) continue;
      if (key.get("key_type") == list_key_type && !starts.empty() && gaps.insert(path).second)
        leaves.push_back({.path = path, .about = Value::dict({{"keys", keys}, {"type", "None"}})});
      break;
    }
  }
  // Orbax also builds a list in the order of its entries.
  const auto is_before = [](const Leaf& a, const Leaf& b) {
    return std::ranges::lexicographical_compare(a.path, b.path, natural_less);
  };
  if (!gaps.empty()) std::ranges::stable_sort(leaves, is_before);
}

/// Other frameworks count in floats or in 64 bits, and JAX in the dtype that its tree has.
Tensor counter_in(const Value& dtype, const Tensor& counter, Catalog& catalog) {
  const std::optional<double> number = counter.shape.empty() ? counter.number(catalog) : std::nullopt;
  if (!number || dtype == name_of(counter.dtype) || (dtype != "int32" && dtype != "uint32")) return counter;
  if (*number < 0 || *number > INT32_MAX || *number != static_cast<int32_t>(*number))
    throw input_error("has {} for '{}', but the tree keeps that count as {}", *number, counter.key(), dtype.as_text());
  std::string bytes;
  append(bytes, static_cast<int32_t>(*number));
  return Tensor::of(counter.name,
                    View::dense(catalog.add_bytes(bytes), 0, dtype == "int32" ? DType::int32 : DType::uint32, {}));
}

class SavedPlaces {
 public:
  SavedPlaces(const Checkpoint& checkpoint, Catalog& catalog)
      : checkpoint_(checkpoint),
        catalog_(catalog),
        model_(checkpoint.main().tensors),
        slots_(checkpoint.main().optimizer().tensors) {}

  /// Nothing for a leaf whose value has been left out of the checkpoint.
  std::optional<Leaf> fill(const Value& about) {
    Leaf leaf{.path = path_of(about), .about = about};
    const std::string& name = about.at("name").as_text();
    const Tensor* tensor = about.has("counts") ? take_counter(about.at("counts").as_texts())
                           : about.has("slot")
                               ? take(slots_.find(about.at("parameter").as_text() + "." + about.at("slot").as_text()))
                               : take(model_.find(about.has("tensor") ? about.at("tensor").as_text() : name));
    if (tensor == nullptr && !checkpoint_.state.has(name)) return std::nullopt;
    if (tensor == nullptr) {
      leaf.value = checkpoint_.state.at(name);
      taken_state_.insert(name);
      if (leaf.value.is_tensor()) tensor = &checkpoint_.attached.at(leaf.value.as_tensor());
    }
    if (tensor != nullptr) {
      leaf.array = counter_in(about.get("dtype"), *tensor, catalog_);
    } else if (leaf.value.is_number() || leaf.value.kind() == Value::Kind::boolean) {
      leaf.array = python_scalar(leaf.value);
    }
    return leaf;
  }

  [[nodiscard]] bool has_taken_all_tensors() const {
    return taken_.size() == checkpoint_.main().tensors.size() + checkpoint_.main().optimizer().tensors.size();
  }

  [[nodiscard]] bool has_rest() const {
    const auto is_left = [&](const Value::Entry& entry) {
      return !entry.first.is_text() ||
             (!taken_state_.contains(entry.first.as_text()) && !entry.first.as_text().starts_with(step_metadata_name));
    };
    const Optimizer& optimizer = checkpoint_.main().optimizer();
    const auto has_options = [](const ParameterGroup& group) { return !group.options.without({"params"}).empty(); };
    return std::ranges::any_of(checkpoint_.state.entries(), is_left) || !checkpoint_.shard_state.empty() ||
           !checkpoint_.main().extras.empty() || std::ranges::any_of(optimizer.groups, has_options) ||
           !optimizer.other_slots.empty() || !optimizer.other_keys.empty();
  }

 private:
  const Tensor* take(const Tensor* tensor) {
    if (tensor != nullptr) taken_.insert(tensor);
    return tensor;
  }

  /// optax has one count for all its parameters.
  const Tensor* take_counter(const std::vector<std::string>& parameters) {
    const Tensor* first = nullptr;
    for (const std::string& parameter : parameters) {
      const Tensor* step = take(slots_.find(parameter + ".step"));
      if (first == nullptr) first = step;
      if (step != nullptr && step->number(catalog_) != first->number(catalog_))
        throw input_error(
            "has different step counts for '{}' and '{}', but optax keeps one for both; add --reset optimizer.step or "
            "--only model",
            first->name, step->name);
    }
    return first;
  }

  Tensor python_scalar(const Value& value) {
    if (value.is_number()) return tensor_of_number(value, catalog_);
    return Tensor::of("",
                      View::dense(catalog_.add_bytes(std::string(1, value.as_bool() ? 1 : 0)), 0, DType::boolean, {}));
  }

  const Checkpoint& checkpoint_;
  Catalog& catalog_;
  TensorIndex model_;
  TensorIndex slots_;
  std::set<const Tensor*> taken_;
  std::set<std::string> taken_state_;
};

/// A name stays one key if it could not be nested: if it has an empty part, or begins with another tensor's name.
std::vector<std::string> keys_of_name(const std::string& name, const std::set<std::string>& all) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (all.contains(name.substr(0, dot))) return {name};
  }
  std::vector<std::string> keys = split(name, '.');
  return std::ranges::any_of(keys, &std::string::empty) ? std::vector{name} : keys;
}

}  // namespace

std::optional<Placed> place_as_saved(const Checkpoint& checkpoint, Catalog& catalog) {
  const Value* native = checkpoint.native_of("orbax", native_version);
  if (native == nullptr) return std::nullopt;
  SavedPlaces places(checkpoint, catalog);
  Placed placed{.handlers = native->at("handlers")};
  for (const auto& [folder, saved] : native->at("trees").entries()) {
    Tree tree{folder.as_text(), saved.at("custom_metadata")};
    std::vector<Value> left_out;
    for (const Value& about : saved.at("leaves").items()) {
      if (std::optional<Leaf> leaf = places.fill(about)) {
        tree.leaves.push_back(std::move(*leaf));
      } else {
        left_out.push_back(about);
      }
    }
    fill_gaps_in_lists(left_out, tree.leaves);
    if (!tree.leaves.empty()) placed.trees.push_back(std::move(tree));
  }
  placed.has_rest = places.has_rest();
  return places.has_taken_all_tensors() && !placed.trees.empty() ? std::optional(std::move(placed)) : std::nullopt;
}

Placed place_by_names(const Checkpoint& checkpoint) {
  std::set<std::string> names;
  std::vector<const Tensor*> tensors;
  for (const auto* group : {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors}) {
    for (const Tensor& tensor : *group) names.insert(tensors.emplace_back(&tensor)->name);
  }
  if (tensors.empty()) throw input_error("has no tensors to write");
  Tree tree;
  for (const Tensor* tensor : tensors) {
    Leaf leaf{keys_of_name(tensor->name, names), *tensor};
    if (!tensor->slot.empty()) leaf.path.insert(leaf.path.begin(), {"opt_state", own_slots_key, tensor->slot});
    Value keys = Value::list();
    for (const std::string& key : leaf.path) keys.push_back(Value::dict({{"key", key}, {"key_type", dict_key_type}}));
    leaf.about = Value::dict({{"keys", keys}, {"type", "np.ndarray"}});
    tree.leaves.push_back(std::move(leaf));
  }
  return {{std::move(tree)}};
}

Placed place_in_saved_item(const Checkpoint& checkpoint) {
  Placed placed = place_by_names(checkpoint);
  if (const Value* native = checkpoint.native_of("orbax", native_version)) {
    const std::vector<Value::Entry>& trees = native->at("trees").entries();
    placed.handlers = native->at("handlers");
    placed.trees.front().folder = trees.size() == 1 ? trees.front().first.as_text() : "default";
  }
  return placed;
}

}  // namespace reshard::orbax
