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

/// optax mirrors the tree of the parameters under each of its fields. That tree lies beside `opt_state`, or in Flax NNX
/// beside the optimizer that has it.
std::optional<Slot> slot_of(Keys path, const Tensor& array, const TensorIndex& model) {
  static const std::map<std::string, std::string> slots{
      {"mu", "exp_avg"}, {"nu", "exp_avg_sq"}, {"trace", "momentum_buffer"}};
  if (path.size() > 3 && path[0] == "opt_state" && path[1] == own_slots_key)
    return Slot{join(path.subspan(3), "."), path[2]};
  const size_t top = std::ranges::find(path, "opt_state") - path.begin();
  for (size_t field = top + 1; field < path.size(); ++field) {
    if (!slots.contains(path[field])) continue;
    const Keys own = path.subspan(field + 1);
    const Tensor* parameter = model.find(dotted(path.first(top), "params", own));
    for (size_t up = 0; parameter == nullptr && up <= std::min<size_t>(top, 1); ++up)
      parameter = model.find(dotted(path.first(top - up), "model", own));
    if (parameter != nullptr && parameter->shape == array.shape)
      return Slot{parameter->name, slots.at(path[field]),
                  dotted(path.first(field), "count", path.last(path.back() == "value" ? 1 : 0))};
  }
  return std::nullopt;
}

bool is_step(const Leaf& leaf) {
  return leaf.array && leaf.array->shape.empty() &&
         matches_glob("?(+([!.]).)?(optimizer.)step?(.value)", leaf.array->name) && is_integral(leaf.array->dtype);
}

}  // namespace

bool is_of_optimizer(const Leaf& leaf) { return std::ranges::count(leaf.path, "opt_state") != 0; }

void sort_leaves(std::vector<Leaf>& leaves, Checkpoint& checkpoint) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::map<std::string, Leaf*> counters;
  for (Leaf& leaf : leaves) {
    if (leaf.array && !is_of_optimizer(leaf) && !is_step(leaf)) model.push_back(*leaf.array);
    if (leaf.array && leaf.array->shape.empty()) counters[leaf.array->name] = &leaf;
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
  for (Leaf& leaf : leaves) {
    const std::optional<Slot> slot = leaf.array ? slot_of(leaf.path, *leaf.array, index) : std::nullopt;
    if (!slot || !add_slot(*leaf.array, slot->parameter, slot->name)) continue;
    leaf.about.set("parameter", slot->parameter);
    leaf.about.set("slot", slot->name);
    Leaf* counter = counters.contains(slot->counter) ? counters.at(slot->counter) : nullptr;
    if (counter == nullptr || !add_slot(counter->array.value(), slot->parameter, "step")) continue;
    if (!counter->about.has("counts")) counter->about.set("counts", Value::list());
    counter->about.get("counts").push_back(slot->parameter);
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
