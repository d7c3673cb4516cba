#include "pytorch/state_dict_reader.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "pytorch/names.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {
namespace {

void tie_equal_views(std::vector<Tensor>& model) {
  HashIndex firsts;
  firsts.reserve(model.size());
  for (Tensor& tensor : model) {
    if (tensor.pieces.empty()) continue;
    const uint64_t start = hash_of(tensor.pieces.front().offset_bytes, tensor.pieces.front().record);
    if (const auto same = firsts.find(start, [&](size_t at) { return model[at].pieces == tensor.pieces; })) {
      tensor.tied_to = model[*same].name;
    } else {
      firsts.add(start, &tensor - model.data());
    }
  }
}

/// A module's `_metadata` is keyed by the paths of its parts, which have the same wrappers as the entries.
Value renamed_attributes(const Value& attributes, const KeyStyle& style) {
  const Value metadata = attributes.get("_metadata");
  if (!metadata.is_dict()) return attributes;
  Value renamed = Value::ordered_dict();
  for (const auto& [path, versions] : metadata.entries()) {
    if (!path.is_text()) return attributes;
    renamed.set(path.as_text() + "." == style.prefix ? "" : style.name_of(path.as_text()), versions);
  }
  return with_part(attributes, {"_metadata"}, renamed);
}

/// Equal for tensors whose records have the same checksums, as two stored copies of a tied weight do. 0 if unknown.
uint64_t content_hash(const Tensor& tensor, const Catalog& catalog) {
  uint64_t hash = 0;
  for (const Piece& piece : tensor.pieces) {
    const uint32_t crc = catalog.records[piece.record].crc;
    if (crc == 0) return 0;
    hash = hash_of(piece.offset_bytes, hash_of(crc, hash));
  }
  return hash;
}

/// Whether a slot could belong to a parameter. Adafactor keeps means along one axis, with or without that axis.
bool slot_fits(const Dims& slot, const Dims& parameter) {
  if (slot == parameter) return true;
  for (size_t axis = parameter.size() < 2 ? parameter.size() : parameter.size() - 2; axis < parameter.size(); ++axis) {
    Dims reduced = parameter;
    reduced[axis] = 1;
    if (slot == reduced) return true;
    reduced.erase(reduced.begin() + static_cast<int64_t>(axis));
    if (slot == reduced) return true;
  }
  return false;
}

/// The shapes of a parameter's state, and whether any slot is one that always has the parameter's own shape.
struct StateShapes {
  std::vector<Dims> factored;
  std::optional<Dims> whole;

  StateShapes(const Value& slots, const TensorTree& tree) {
    if (!slots.is_dict()) return;
    for (const auto& [slot, value] : slots.entries()) {
      if (!value.is_tensor()) continue;
      const Dims& shape = tree.tensors.at(value.as_tensor()).shape;
      if (contains(slot.as_text(), "row") || contains(slot.as_text(), "col")) {
        factored.push_back(shape);
      } else if (!whole || whole->empty() || count_of(shape) > count_of(*whole)) {
        if (!shape.empty() || (!whole && slot != "step")) whole = shape;
      }
    }
    if (!factored.empty() && whole && whole->empty()) whole.reset();
  }

  [[nodiscard]] bool fit(const Dims& parameter) const {
    return (!whole || *whole == parameter) &&
           std::ranges::all_of(factored, [&](const Dims& shape) { return slot_fits(shape, parameter); });
  }
};

/// Old versions of torch sort a state dict when they remove DDP's prefix. Its `_metadata` keeps the modules' order.
std::vector<const Tensor*> in_module_order(Checkpoint& checkpoint) {
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  const Value modules = checkpoint.main().extras.attributes().get("_metadata");
  if (!modules.is_dict() || !modules.has("module") ||
      !std::ranges::is_sorted(checkpoint.main().tensors, {}, &Tensor::name))
    return tensors;
  Value positions = Value::dict();
  for (const auto& entry : modules.entries()) positions.set(entry.first, positions.entries().size());
  const auto place_of = [&](const Tensor* tensor) {
    const std::string name = "module." + tensor->name;
    const Value position = positions.get(name.substr(0, name.rfind('.')));
    return std::pair(position.is_integer() ? position.as_integer() : -1, !name.ends_with("weight"));
  };
  if (std::ranges::any_of(tensors, [&](const Tensor* tensor) { return place_of(tensor).first < 0; })) return tensors;
  std::ranges::stable_sort(tensors, {}, place_of);
  checkpoint.notes.guessed(
      "the model's keys were saved in sorted order, so within each module the weight is taken to come first");
  return tensors;
}

std::optional<std::vector<std::string>> names_from_model(const StateDictReader& reader, const SavedOptimizer& saved,
                                                         const ReadOptions& options) {
  if (!reader.model_is_in_order && options.optimizer_names.empty()) return std::nullopt;
  IdProblem problem = saved.id_problem();
  std::vector<const Tensor*> tensors;
  std::unordered_set<uint64_t> contents;
  for (const Tensor* in_order : in_module_order(reader.checkpoint)) {
    const Tensor& tensor = *in_order;
    if (!tensor.tied_to.empty() || is_integral(tensor.dtype) || is_known_buffer(tensor.name)) continue;
    const uint64_t content = tensor.shape.size() < 2 ? 0 : content_hash(tensor, reader.catalog);
    const bool repeats = content != 0 && !contents.insert(content).second;
    problem.candidates.push_back({tensor.name, tensor.shape.size() >= 2, repeats || is_likely_buffer(tensor.name)});
    tensors.push_back(&tensor);
  }
  std::vector<StateShapes> shapes;
  for (const auto& parameter : saved.parameters) shapes.emplace_back(parameter.slots, reader.tree);
  problem.fits = [&](size_t id, size_t candidate) { return shapes[id].fit(tensors[candidate]->shape); };
  const auto chosen = options.optimizer_names.empty() ? settle_ids(problem, reader.checkpoint.notes)
                                                      : apply_given_names(problem, options.optimizer_names);
  if (!chosen) return std::nullopt;
  std::vector<std::string> names;
  for (const size_t candidate : *chosen) names.push_back(tensors[candidate]->name);
  return names;
}

std::optional<std::vector<std::string>> names_of_ids(const StateDictReader& reader, const SavedOptimizer& saved,
                                                     const ReadOptions& options) {
  const std::vector<Tensor>& model = reader.checkpoint.main().tensors;
  if (model.empty() && options.optimizer_names.size() == saved.parameters.size()) return options.optimizer_names;
  if (auto recorded = saved.recorded_names(); recorded && options.optimizer_names.empty()) {
    const TensorIndex index(model);
    for (std::string& name : *recorded) name = without_wrappers(reader.style.name_of(name));
    const auto is_in_model = [&](const std::string& name) { return index.find(name) != nullptr; };
    if (model.empty() || std::ranges::all_of(*recorded, is_in_model)) return recorded;
  }
  return names_from_model(reader, saved, options);
}

/// Its file has passed all checks by now, so an optimizer that is not of torch's usual form is strange and not damaged.
std::optional<std::string> why_unsupported(const Value& state_dict) {
  try {
    for (const SavedOptimizer::Parameter& parameter : SavedOptimizer(state_dict).parameters) {
      const auto is_named = [](const Value::Entry& slot) { return slot.first.is_text(); };
      if (!parameter.slots.is_none() &&
          !(parameter.slots.is_dict() && std::ranges::all_of(parameter.slots.entries(), is_named)))
        return fmt::format("the state of parameter {} is {}, not a dict of named slots", describe(parameter.key),
                           describe(parameter.slots));
    }
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
    return error.problem();
  }
  return std::nullopt;
}

std::vector<std::string> parameter_names(const StateDictReader& reader, const SavedOptimizer& saved,
                                         const ReadOptions& options) {
  std::vector<std::string> names;
  if (!saved.has_ids()) {
    for (const auto& parameter : saved.parameters) names.push_back(reader.style.name_of(parameter.key.as_text()));
    return names;
  }
  if (auto found = names_of_ids(reader, saved, options)) return std::move(*found);
  reader.checkpoint.main().optimizer().naming = Optimizer::Naming::ids;
  reader.checkpoint.notes.remark(
      "the files do not tell which parameter each optimizer id is, so the state stays keyed by id; "
      "--optimizer-names FILE names them");
  for (const auto& parameter : saved.parameters) names.push_back(std::to_string(parameter.key.as_integer()));
  return names;
}

}  // namespace

std::string KeyStyle::name_of(const std::string& key) const {
  if (is_final) return key;
  return without_wrappers(std::string_view(key).substr(key.starts_with(prefix) ? prefix.size() : 0));
}

Value StateDictReader::take_model(const Value& state_dict, std::vector<Tensor> named) const {
  Value keys = Value::dict();
  for (Tensor& tensor : named) {
    if (std::string name = style.name_of(tensor.name); name != tensor.name)
      keys.set(name, std::exchange(tensor.name, name));
  }
  if (!named.empty()) checkpoint.main().tensors = std::move(named);
  Value extras = Value::dict();
  for (const auto& [key, value] : state_dict.entries()) {
    if (is_unsupported_tensor(value)) throw input_error("{} is {}", describe(key), explain_unsupported_tensor(value));
    const Value name = key.is_text() ? Value(style.name_of(key.as_text())) : key;
    if (name != key) keys.set(name, key);
    if (value.is_tensor() && name.is_text()) {
      checkpoint.main().tensors.emplace_back(tree.tensors.at(value.as_tensor())).name = name.as_text();
    } else {
      extras.set(name, value);
    }
  }
  if (!keys.empty() && style.prefix.empty()) {
    const auto& [name, key] = keys.entries().front();
    checkpoint.notes.remark("wrappers are left out of names: {} is {}", describe(key), describe(name));
  }
  static_cast<void>(TensorIndex(checkpoint.main().tensors));  // Two keys may have become one name.
  tie_equal_views(checkpoint.main().tensors);
  extras.set_attributes(renamed_attributes(state_dict.attributes(), style));
  checkpoint.main().extras = tree.attach_to(checkpoint, extras);
  return keys;
}

Value StateDictReader::take_optimizer(const Value& state_dict, const ReadOptions& options) const {
  if (std::optional<std::string> why = why_unsupported(state_dict)) {
    checkpoint.main().optimizer() = {.unsupported = std::move(*why)};
    return Value::dict();
  }
  const SavedOptimizer saved(state_dict);
  const std::vector<std::string> names = parameter_names(*this, saved, options);
  Optimizer& optimizer = checkpoint.main().optimizer();
  auto next = names.begin();
  for (size_t i = 0; i < saved.groups.size(); ++i) {
    const auto first = std::exchange(next, next + static_cast<int64_t>(saved.group_sizes[i]));
    optimizer.groups.push_back({tree.attach_to(checkpoint, options_of_group(saved.groups[i])), {first, next}});
  }
  Value keys = Value::dict();
  for (size_t i = 0; i < names.size(); ++i) {
    const auto& [key, slots] = saved.parameters[i];
    if (key != names[i]) keys.set(names[i], key);
    if (slots.is_none()) continue;
    for (const auto& [slot, value] : slots.entries()) {
      if (!value.is_tensor()) {
        add_plain_slot(optimizer, names[i], slot.as_text(), tree.attach_to(checkpoint, value), catalog);
        continue;
      }
      Tensor& tensor = optimizer.tensors.emplace_back(tree.tensors.at(value.as_tensor()));
      tensor.name = names[i];
      tensor.slot = slot.as_text();
    }
  }
  optimizer.other_keys = tree.attach_to(checkpoint, saved.other_keys);
  return keys;
}

bool is_state_dict(const Value& value) {
  return value.is_dict() && std::ranges::any_of(value.entries(), [](const Value::Entry& entry) {
           return entry.first.is_text() && (entry.second.is_tensor() || is_unsupported_tensor(entry.second));
         });
}

}  // namespace reshard
