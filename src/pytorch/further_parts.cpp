#include "pytorch/further_parts.hpp"

#include <algorithm>
#include <set>

#include "base/checksums.hpp"
#include "base/wire.hpp"
#include "pytorch/names.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard {
namespace {

uint64_t hash_of_tensors(const std::vector<Tensor>& tensors) {
  uint64_t hash = 0;
  for (const Tensor& tensor : tensors) {
    hash = hash_of(name_of(tensor.dtype), hash_of(tensor.key(), hash));
    for (const Piece& piece : tensor.pieces)
      hash = hash_of(pack(piece.axes), hash_of(piece.offset_bytes, hash_of(piece.record, hash)));
  }
  return hash;
}

uint64_t hash_of_optimizer(const Optimizer& optimizer) {
  uint64_t hash = hash_of_tensors(optimizer.tensors);
  for (const ParameterGroup& group : optimizer.groups) hash = hash_of(pack(group.parameters), hash);
  return hash;
}

/// Other dicts have tensors too, such as those of metrics and of random generators.
bool is_model(const Value& dict, const TensorIndex& main) {
  const auto is_weight = [&](const Value::Entry& entry) {
    const std::string name =
        entry.first.is_text() && entry.second.is_tensor() ? without_wrappers(entry.first.as_text()) : "";
    return name == "weight" || name.ends_with(".weight") || (!name.empty() && main.find(name) != nullptr) ||
           (name.starts_with("module.") && main.find(name.substr(7)) != nullptr);
  };
  return dict.is_dict() && std::ranges::any_of(dict.entries(), is_weight);
}

Part model_at(const Checkpoint& checkpoint, const TreePath& path) {
  const Value& state_dict = *find_at(checkpoint.state, path);
  Part part{.place = {path, Value::dict()}};
  std::map<size_t, std::string> first_names;
  for (const auto& [key, value] : state_dict.entries()) {
    if (!key.is_text() || !value.is_tensor()) {
      part.extras.set(key, value);
      continue;
    }
    Tensor& tensor = part.tensors.emplace_back(checkpoint.attached.at(value.as_tensor()));
    const std::string plain = without_wrappers(key.as_text());
    tensor.name = state_dict.has(plain) || part.place.keys.has(plain) ? key.as_text() : plain;
    if (key != tensor.name) part.place.keys.set(tensor.name, key);
    if (const auto [first, is_new] = first_names.emplace(value.as_tensor(), tensor.name); !is_new)
      tensor.tied_to = first->second;
  }
  part.extras.set_attributes(state_dict.attributes());
  part.place.hash = hash_of_tensors(part.tensors);
  return part;
}

/// Nothing unless all its state fits parameters of the part that no other optimizer has.
std::optional<Optimizer> optimizer_for(const Part& part, const TensorTree& saved, Catalog& catalog, Notes* guesses) {
  std::set<std::string> taken;
  for (const Optimizer& other : part.optimizers) {
    for (const ParameterGroup& group : other.groups) taken.insert(group.parameters.begin(), group.parameters.end());
  }
  Checkpoint trial;
  std::ranges::copy_if(part.tensors, std::back_inserter(trial.main().tensors),
                       [&](const Tensor& tensor) { return !taken.contains(tensor.name); });
  Optimizer& optimizer = trial.main().optimizer();
  const auto read = [&] {
    optimizer.place.keys = StateDictReader{trial, saved, catalog, {}}.take_optimizer(saved.root, {});
  };
  if (trial.main().tensors.empty() || !attempt(read) || optimizer.naming != Optimizer::Naming::known ||
      !optimizer.unsupported.empty())
    return std::nullopt;
  if (!trial.attached.empty() || !optimizer.other_slots.empty() || (guesses == nullptr && !trial.notes.all().empty()))
    return std::nullopt;
  const TensorIndex model(trial.main().tensors);
  const auto fits = [&](const Tensor& slot) {
    const Tensor* parameter = model.find(slot.name);
    return parameter != nullptr && (slot.shape.empty() || slot.shape == parameter->shape);
  };
  if (!std::ranges::all_of(optimizer.tensors, fits)) return std::nullopt;
  if (guesses != nullptr) guesses->add(trial.notes);
  optimizer.place.hash = hash_of_optimizer(optimizer);
  return std::move(optimizer);
}

/// Or a format that stores all attached tensors would also store those that have been replaced.
void drop_unused_attached(Checkpoint& checkpoint) {
  std::vector<Value*> trees{&checkpoint.state, &checkpoint.native};
  for (Value& of_shard : checkpoint.shard_state) trees.push_back(&of_shard);
  for (Part& part : checkpoint.parts) {
    trees.push_back(&part.extras);
    for (Optimizer& optimizer : part.optimizers) {
      trees.insert(trees.end(), {&optimizer.other_slots, &optimizer.other_keys});
      for (ParameterGroup& group : optimizer.groups) trees.push_back(&group.options);
    }
  }
  Value all = Value::list();
  for (const Value* tree : trees) all.push_back(*tree);
  const std::vector<Tensor> old = std::exchange(checkpoint.attached, {});
  all = checkpoint.attach(all, [&](size_t position) { return old.at(position); });
  for (size_t i = 0; i < trees.size(); ++i) *trees[i] = all.item(i);
}

}  // namespace

void take_further_parts(Checkpoint& checkpoint, Catalog& catalog, Notes* guesses) {
  checkpoint.forget_further_parts();
  if (checkpoint.attached.empty() || checkpoint.main().tensors.empty()) return;
  const TensorIndex main(checkpoint.main().tensors);
  const auto is_further_model = [&](const Value& value, const TreePath& path) {
    return !path.empty() && is_model(value, main);
  };
  for (const TreePath& path : search_tree(checkpoint.state, is_further_model))
    checkpoint.parts.push_back(model_at(checkpoint, path));
  for (const TreePath& path : places_of_other_optimizers(checkpoint)) {
    const TensorTree saved{*find_at(checkpoint.state, path), checkpoint.attached};
    for (Part& part : checkpoint.parts) {
      std::optional<Optimizer> optimizer = optimizer_for(part, saved, catalog, guesses);
      if (!optimizer) continue;
      part.optimizers.emplace_back(std::move(*optimizer)).place.path = path;
      break;
    }
  }
}

std::vector<std::string> fold_into_state(Checkpoint& checkpoint, const Catalog& catalog) {
  std::vector<std::string> changed;
  const auto store = [&](StatePlace& place, uint64_t hash, const std::function<Value(const StateDictWriter&)>& build) {
    if (place.path.empty() || std::exchange(place.hash, hash) == hash) return;
    const auto attach = [&](Tensor tensor) {
      tensor.tied_to.clear();
      checkpoint.attached.push_back(std::move(tensor));
      return Value::tensor(checkpoint.attached.size() - 1);
    };
    checkpoint.state = with_part(checkpoint.state, place.path, build({checkpoint, catalog, attach}));
    changed.push_back(to_string(place.path));
  };
  if (!checkpoint.has_further_parts()) return changed;
  for (Part& part : checkpoint.parts) {
    store(part.place, hash_of_tensors(part.tensors),
          [&](const StateDictWriter& writer) { return writer.model_of(part, part.place.keys); });
    for (Optimizer& optimizer : part.optimizers) {
      store(optimizer.place, hash_of_optimizer(optimizer),
            [&](const StateDictWriter& writer) { return writer.optimizer_of(optimizer, optimizer.place.keys); });
    }
  }
  if (!changed.empty()) drop_unused_attached(checkpoint);
  return changed;
}

std::vector<TreePath> places_of_other_optimizers(const Checkpoint& checkpoint) {
  std::vector<TreePath> places = search_tree(checkpoint.state, [](const Value& value, const TreePath& path) {
    return !path.empty() && is_optimizer_state_dict(value);
  });
  for (const Part& part : checkpoint.parts) {
    for (const Optimizer& optimizer : part.optimizers) std::erase(places, optimizer.place.path);
  }
  return places;
}

}  // namespace reshard
