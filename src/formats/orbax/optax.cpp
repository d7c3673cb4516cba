#include "formats/orbax/optax.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace reshard::orbax {
namespace {

using Keys = std::span<const std::string>;

std::string dotted(Keys first, const std::string& middle, Keys last) {
  std::vector<std::string> keys(first.begin(), first.end());
  keys.push_back(middle);
  keys.insert(keys.end(), last.begin(), last.end());
  return join(keys, ".");
}

struct Slot {
  std::string parameter;
  std::string name;
  std::string counter;  ///< The name of the `count` beside it.
};

/// optax mirrors the tree of `params`, which lies beside `opt_state`, under each of its fields.
std::optional<Slot> slot_of(Keys path, const Tensor& array, const TensorIndex& model) {
  static const std::map<std::string, std::string> slots{
      {"mu", "exp_avg"}, {"nu", "exp_avg_sq"}, {"trace", "momentum_buffer"}};
  const size_t top = std::ranges::find(path, "opt_state") - path.begin();
  for (size_t field = top + 1; field < path.size(); ++field) {
    if (!slots.contains(path[field])) continue;
    const Tensor* parameter = model.find(dotted(path.first(top), "params", path.subspan(field + 1)));
    if (parameter != nullptr && parameter->shape == array.shape)
      return Slot{parameter->name, slots.at(path[field]), dotted(path.first(field), "count", {})};
  }
  return std::nullopt;
}

bool is_step(const Leaf& leaf) {
  return leaf.path == std::vector<std::string>{"step"} && leaf.array && leaf.array->shape.empty();
}

}  // namespace

bool is_of_optimizer(const Leaf& leaf) { return std::ranges::count(leaf.path, "opt_state") != 0; }

void sort_leaves(const std::vector<Leaf>& leaves, Checkpoint& checkpoint) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::map<std::string, const Tensor*> counters;
  for (const Leaf& leaf : leaves) {
    if (leaf.array && !is_of_optimizer(leaf) && !is_step(leaf)) model.push_back(*leaf.array);
    if (leaf.array && leaf.array->shape.empty()) counters[leaf.array->name] = &*leaf.array;
  }
  const TensorIndex index(model);
  std::set<std::pair<std::string, std::string>> taken;
  std::set<std::string> placed;
  const auto add_slot = [&](Tensor tensor, const std::string& parameter, const std::string& slot) {
    if (!taken.emplace(parameter, slot).second) return false;
    placed.insert(std::exchange(tensor.name, parameter));
    tensor.slot = slot;
    checkpoint.main().optimizer().tensors.push_back(std::move(tensor));
    return true;
  };
  for (const Leaf& leaf : leaves) {
    if (!leaf.array) continue;
    const std::optional<Slot> slot = slot_of(leaf.path, *leaf.array, index);
    if (slot && add_slot(*leaf.array, slot->parameter, slot->name) && counters.contains(slot->counter))
      add_slot(*counters.at(slot->counter), slot->parameter, "step");
  }

  std::vector<std::string> without_slot;
  for (const Leaf& leaf : leaves) {
    const std::string name = join(leaf.path, ".");
    if (!leaf.array) checkpoint.state.set(name, leaf.value);
    if (!leaf.array || index.find(name) != nullptr || placed.contains(name)) continue;
    const Tensor& array = *leaf.array;
    checkpoint.state.set(name, checkpoint.attach(Value::tensor(0), [&](size_t /*only*/) { return array; }));
    if (!array.shape.empty()) without_slot.push_back(name);
  }
  if (!without_slot.empty())
    checkpoint.notes.remark("optimizer state that is no known slot of a parameter is kept with the trainer's state: {}",
                            list_some(without_slot));
}

}  // namespace reshard::orbax
