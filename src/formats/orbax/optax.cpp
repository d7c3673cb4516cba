#include "formats/orbax/optax.hpp"

#include <algorithm>
#include <map>
#include <set>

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

/// Which key of the path leads to the optimizer's state. A key with a common name counts only above optax's fields.
std::optional<size_t> optimizer_in(Keys path, const ReadOptions& options) {
  const auto is_field = [](const std::string& key) { return matches_glob("@(mu|nu|trace|count)", key); };
  std::optional<size_t> likely;
  for (size_t i = 0; i < path.size(); ++i) {
    if (path[i] == "opt_state" ||
        (!options.optimizer_key.empty() && join(path.first(i + 1), ".") == options.optimizer_key))
      return i;
    if (!likely && matches_glob("opt?(im?(izer))?(_state?(s))", path[i]) &&
        std::ranges::any_of(path.subspan(i), is_field))
      likely = i;
  }
  return likely;
}

bool is_step(const Tensor& array) {
  return array.shape.empty() && is_integral(array.dtype) &&
         matches_glob("?(+([!.]).)?(optimizer.)step?(.value)", array.name);
}

class LeafSorter {
 public:
  LeafSorter(std::vector<Leaf>& leaves, const ReadOptions& options, Checkpoint& checkpoint)
      : leaves_(leaves), options_(options), checkpoint_(checkpoint) {}

  void sort() {
    take_model();
    for (Leaf& leaf : leaves_) {
      if (leaf.array && leaf.array->shape.empty()) scalars_[leaf.array->name] = &leaf;
    }
    for (Leaf& leaf : leaves_) {
      if (const std::optional<size_t> top = leaf.array ? optimizer_in(leaf.path, options_) : std::nullopt)
        take_slot(leaf, *top);
    }
    take_state();
  }

 private:
  void take_model() {
    const std::string start = options_.model_key.empty() ? "" : options_.model_key + ".";
    std::vector<std::string> names;
    for (Leaf& leaf : leaves_) {
      if (!leaf.array || is_of_optimizer(leaf, options_) || is_step(*leaf.array)) continue;
      const std::string& name = names.emplace_back(leaf.array->name);
      if (!name.starts_with(start)) continue;
      Tensor& tensor = checkpoint_.main().tensors.emplace_back(*leaf.array);
      tensor.name.erase(0, start.size());
      if (!start.empty()) leaf.about.set("tensor", tensor.name);
      parameters_[name] = {tensor.name, tensor.shape};
      placed_.insert(name);
    }
    if (!start.empty() && parameters_.empty())
      throw input_error("has no arrays under '{}', which --model-key names; its arrays are {}", options_.model_key,
                        list_some(names));
  }

  /// optax mirrors the tree of the parameters under each of its fields. That tree lies beside the optimizer's state, or
  /// in Flax NNX beside the optimizer that has it.
  [[nodiscard]] std::optional<std::string> parameter_of(const Leaf& leaf, size_t top, size_t field) const {
    const Keys path = leaf.path;
    for (size_t up = 0; up <= std::min<size_t>(top, 1); ++up) {
      for (const char* key : {"params", "model"}) {
        const auto found = parameters_.find(dotted(path.first(top - up), key, path.subspan(field + 1)));
        if (found != parameters_.end() && found->second.second == leaf.array.value().shape) return found->second.first;
      }
    }
    return std::nullopt;
  }

  bool add_slot(const Leaf& leaf, const std::string& parameter, const std::string& slot) {
    if (!slots_.emplace(parameter, slot).second) return false;
    Tensor& tensor = checkpoint_.main().optimizer().tensors.emplace_back(leaf.array.value());
    placed_.insert(std::exchange(tensor.name, parameter));
    tensor.slot = slot;
    return true;
  }

  void take_slot(Leaf& leaf, size_t top) {
    static const std::map<std::string, std::string> slots{
        {"mu", "exp_avg"}, {"nu", "exp_avg_sq"}, {"trace", "momentum_buffer"}};
    const Keys path = leaf.path;
    const auto take = [&](const std::string& parameter, const std::string& slot) {
      if (!add_slot(leaf, parameter, slot)) return false;
      leaf.about.set("parameter", parameter);
      leaf.about.set("slot", slot);
      return true;
    };
    if (top == 0 && path.size() > 3 && path[1] == own_slots_key && take(join(path.subspan(3), "."), path[2])) return;
    for (size_t field = top + 1; field < path.size(); ++field) {
      const std::optional<std::string> parameter =
          slots.contains(path[field]) ? parameter_of(leaf, top, field) : std::nullopt;
      if (!parameter || !take(*parameter, slots.at(path[field]))) continue;
      const auto counter = scalars_.find(dotted(path.first(field), "count", path.last(path.back() == "value" ? 1 : 0)));
      if (counter == scalars_.end() || !add_slot(*counter->second, *parameter, "step")) return;
      Value& about = counter->second->about;
      if (!about.has("counts")) about.set("counts", Value::list());
      about.get("counts").push_back(*parameter);
      return;
    }
  }

  void take_state() {
    std::vector<std::string> others;
    for (const Leaf& leaf : leaves_) {
      const std::string name = join(leaf.path, ".");
      if (!leaf.array) checkpoint_.state.set(name, leaf.value);
      if (!leaf.array || placed_.contains(name)) continue;
      const Tensor& array = *leaf.array;
      checkpoint_.state.set(name, checkpoint_.attach(Value::tensor(0), [&](size_t /*only*/) { return array; }));
      if (!array.shape.empty()) others.push_back(name);
    }
    if (!others.empty() && options_.parts == Parts::all)
      checkpoint_.notes.remark(
          "arrays that are neither in the model nor a known slot are kept with the trainer's state: {}",
          list_some(others));
  }

  std::vector<Leaf>& leaves_;
  const ReadOptions& options_;
  Checkpoint& checkpoint_;
  std::map<std::string, std::pair<std::string, Dims>> parameters_;  ///< Their names in the model, by those in the tree.
  std::map<std::string, Leaf*> scalars_;
  std::set<std::pair<std::string, std::string>> slots_;
  std::set<std::string> placed_;
};

}  // namespace

bool is_of_optimizer(const Leaf& leaf, const ReadOptions& options) {
  return optimizer_in(leaf.path, options).has_value();
}

void sort_leaves(std::vector<Leaf>& leaves, const ReadOptions& options, Checkpoint& checkpoint) {
  const auto is_named = [&](const Leaf& leaf) { return join(leaf.path, ".").starts_with(options.optimizer_key + "."); };
  if (!options.optimizer_key.empty() && options.parts != Parts::model && std::ranges::none_of(leaves, is_named))
    throw input_error("has nothing under '{}', which --optimizer-key names", options.optimizer_key);
  LeafSorter(leaves, options, checkpoint).sort();
}

}  // namespace reshard::orbax
