#include "pytorch/saved_optimizer.hpp"

#include "base/endian.hpp"
#include "codec/torch_tensors.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {
namespace {

/// An optimizer's own `state` is a defaultdict, and some tools save it as it is.
Value state_of(const Value& state_dict) {
  // Before the first step the state is empty, and DCP does not store an empty dict.
  Value state = state_dict.has("state") ? state_dict.at("state") : Value::dict();
  if (!state.is_object() || state.name() != "defaultdict") return state;
  Value plain = Value::dict();
  for (const auto& [key, slots] : state.as_object().entries) plain.set(key, slots);
  return plain;
}

}  // namespace

SavedOptimizer::SavedOptimizer(const Value& state_dict) : other_keys(state_dict.without({"state", "param_groups"})) {
  const Value state = state_of(state_dict);
  if (state_dict.has("param_groups")) groups = state_dict.at("param_groups").items();
  Value listed = Value::dict();
  for (const Value& group : groups) {
    group_sizes.push_back(group.at("params").items().size());
    for (const Value& key : group.at("params").items()) {
      // DCP turns the keys of a dict into strings, and leaves the items of a list alone.
      const Value state_key = key.is_integer() && !state.has(key) ? Value(describe(key)) : key;
      if (listed.has(state_key)) throw input_error("the optimizer lists parameter {} twice", describe(key));
      listed.set(state_key, true);
      parameters.push_back({key, state.get(state_key)});
    }
  }
  for (const auto& [key, slots] : state.entries()) {
    if (listed.has(key)) continue;
    if (!key.is_text() || has_ids()) {
      throw input_error("the optimizer has state for parameter {}, which no group lists", describe(key));
    }
    parameters.push_back({key, slots});
  }
}

std::optional<std::vector<std::string>> SavedOptimizer::recorded_names() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Value recorded = groups[i].get("param_names");
    if (!recorded.is_sequence() || recorded.items().size() != group_sizes[i]) return std::nullopt;
    for (const Value& name : recorded.items()) names.push_back(name.as_text());
  }
  return names;
}

IdProblem SavedOptimizer::id_problem() const {
  IdProblem problem;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Value decay = groups[i].get("weight_decay");
    problem.groups.push_back({group_sizes[i], decay.is_number() ? std::optional(decay.as_number()) : std::nullopt});
  }
  for (const Parameter& parameter : parameters) problem.has_state.push_back(!parameter.slots.empty());
  return problem;
}

bool is_optimizer_state_dict(const Value& value) {
  return value.get("param_groups").is_sequence() && state_of(value).is_dict();
}

Value options_of_group(const Value& group) {
  Value options = group.shallow_copy();
  options.set("params", Value());
  return options;
}

Tensor tensor_of_number(const Value& number, Catalog& catalog) {
  std::string bytes;
  if (number.is_integer()) {
    append(bytes, number.as_integer());
  } else {
    append(bytes, number.as_number());
  }
  const DType dtype = number.is_integer() ? DType::int64 : DType::float64;
  Tensor tensor = Tensor::of("", View::dense(catalog.add_bytes(bytes), 0, dtype, {}));
  tensor.plain_number = true;
  return tensor;
}

Tensor counter_as_tensor(const Tensor& counter, Catalog& catalog) {
  std::string bytes;
  const double number = counter.number(catalog).value();
  const bool is_exact = static_cast<float>(number) == number;
  if (is_exact) {
    append(bytes, static_cast<float>(number));
  } else {
    append(bytes, number);
  }
  Tensor tensor = Tensor::of(counter.name,
                             View::dense(catalog.add_bytes(bytes), 0, is_exact ? DType::float32 : DType::float64, {}));
  tensor.slot = counter.slot;
  return tensor;
}

Value number_of_tensor(const Tensor& tensor, const Catalog& catalog) {
  const std::optional<double> number = tensor.number(catalog);
  ensure(number.has_value(), "a plain number to lie in memory");
  if (!is_integral(tensor.dtype)) return *number;
  const Piece& piece = tensor.pieces.front();
  const auto bytes = View::dense(piece.record, piece.offset_bytes, piece.stored, {}).scalar_bytes(catalog);
  return bytes && bytes->size() == sizeof(int64_t) ? load<int64_t>(bytes->data()) : static_cast<int64_t>(*number);
}

void add_plain_slot(Optimizer& optimizer, const std::string& name, const std::string& slot, const Value& value,
                    Catalog& catalog) {
  if (is_unsupported_tensor(value)) {
    optimizer.unsupported = fmt::format("'{}.{}' is {}", name, slot, explain_unsupported_tensor(value));
    return;
  }
  if (const Value plain = number_of_numpy_scalar(value).value_or(value); plain.is_number()) {
    Tensor& tensor = optimizer.tensors.emplace_back(tensor_of_number(plain, catalog));
    tensor.name = name;
    tensor.slot = slot;
    return;
  }
  Value slots = optimizer.other_slots.has(name) ? optimizer.other_slots.at(name) : Value::dict();
  slots.set(slot, value);
  optimizer.other_slots.set(name, slots);
}

std::optional<std::string> nested_state_in(const Optimizer& optimizer, const Checkpoint& checkpoint) {
  for (const auto& [position, path] : paths_of_tensors(optimizer.other_slots)) {
    if (!checkpoint.attached.at(position).shape.empty()) return path;
  }
  return std::nullopt;
}

void require_supported_optimizer(const Checkpoint& checkpoint) {
  if (const std::string& why = checkpoint.main().optimizer().unsupported; !why.empty())
    throw input_error("has an unsupported optimizer: {}; --only model reads the weights", why);
}

Value with_only_steps(const Value& state_dict) {
  Value state = Value::dict();
  const Value saved = state_of(state_dict);
  for (const auto& [id, slots] : saved.entries()) {
    if (slots.has("step")) state.set(id, Value::dict({{"step", slots.at("step")}}));
  }
  Value groups = Value::list();
  for (const Value& group : state_dict.at("param_groups").items())
    groups.push_back(entries_under(group, Value::list({"params", "lr", "step"})));
  return Value::dict({{"state", state}, {"param_groups", groups}});
}

}  // namespace reshard
