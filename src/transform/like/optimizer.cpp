#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "model/value_walk.hpp"
#include "pytorch/tensor_tree.hpp"
#include "transform/like/template_fit.hpp"

namespace reshard {
namespace {

using Slots = std::unordered_map<std::string, std::vector<const Tensor*>>;

/// These say how an optimizer is implemented, and not how far training has come. They stay the new job's.
/// Each framework sorts the parameters into groups by a rule of its own, so between them only Adam's options go along.
bool comes_from_template(const Value& option, bool is_foreign) {
  if (is_foreign) return option != "lr" && option != "betas" && option != "eps";
  constexpr std::array names{"params",     "param_names",    "name",    "foreach", "fused",
                             "capturable", "differentiable", "sharded", "step"};
  return std::ranges::any_of(names, [&](const char* name) { return option == name; });
}

Value as_kind_of(const Value& kind, const Value& value) {
  if (!kind.is_sequence() || !value.is_sequence()) return value;
  return kind.kind() == Value::Kind::tuple ? Value::tuple(value.items()) : Value::list(value.items());
}

Value hyperparameters(const ParameterGroup& group, bool is_foreign) {
  Value options = Value::dict();
  for (const auto& [key, value] : group.options.entries()) {
    if (!comes_from_template(key, is_foreign))
      options.set(key, value.is_sequence() ? Value::list(value.items()) : value);
  }
  return options;
}

/// Groups may be split or joined only where their options are equal.
std::vector<std::optional<size_t>> match_groups(const Optimizer& own, const Optimizer& like, bool is_foreign) {
  std::unordered_map<std::string, size_t> group_of;
  for (size_t g = 0; g < own.groups.size(); ++g) {
    for (const std::string& name : own.groups[g].parameters) group_of[name] = g;
  }
  using Meeting = std::pair<size_t, std::string>;  // A group on the other side, and the parameter that led there.
  std::vector<std::optional<Meeting>> from_like(like.groups.size());
  std::vector<std::optional<Meeting>> from_own(own.groups.size());
  const auto meet = [&](std::optional<Meeting>& first, const Meeting& now, const Optimizer& other,
                        std::string_view together, std::string_view apart) {
    if (!first) first = now;
    if (first->first == now.first) return;
    if (const auto difference = first_difference(hyperparameters(other.groups[first->first], is_foreign),
                                                 hyperparameters(other.groups[now.first], is_foreign))) {
      throw input_error(
          "does not match the template: '{}' and '{}' are in one optimizer group in the {}, but in different ones in "
          "the {} ({}); "
          "give the new job the same groups, or add --reset optimizer",
          first->second, now.second, together, apart, *difference);
    }
  };
  std::vector<std::optional<size_t>> matches;
  for (size_t g = 0; g < like.groups.size(); ++g) {
    for (const std::string& name : like.groups[g].parameters) {
      const auto found = group_of.find(name);
      if (found == group_of.end()) continue;
      meet(from_like[g], {found->second, name}, own, "template", "source");
      meet(from_own[found->second], {g, name}, like, "source", "template");
    }
    matches.push_back(from_like[g] ? std::optional(from_like[g]->first) : std::nullopt);
  }
  return matches;
}

void note_other_decay(const Optimizer& own, const Optimizer& like, Notes& notes) {
  std::unordered_map<std::string, double> old_decay;
  std::map<std::pair<double, double>, std::vector<std::string>> changes;
  for (const Optimizer* optimizer : {&own, &like}) {
    for (const ParameterGroup& group : optimizer->groups) {
      if (!group.options.get("weight_decay").is_number()) continue;
      const double decay = group.options.at("weight_decay").as_number();
      for (const std::string& name : group.parameters) {
        if (const double old = old_decay.try_emplace(name, decay).first->second; old != decay)
          changes[{old, decay}].push_back(name);
      }
    }
  }
  for (const auto& [decays, names] : changes)
    notes.remark("the weight decay of {} was {}, and is {} in the new job", list_some(names, 2), decays.first,
                 decays.second);
}

const Tensor* find_slot(const Slots& slots, const std::string& name, const std::string& slot) {
  const auto of_parameter = slots.find(name);
  if (of_parameter == slots.end()) return nullptr;
  const auto found = std::ranges::find(of_parameter->second, slot, &Tensor::slot);
  return found == of_parameter->second.end() ? nullptr : *found;
}

/// The widest name comes first that leaves out nothing which `other` could take or give.
Resets::Names names_of_slot(const Tensor& tensor, const std::set<std::string>& slots_of_other) {
  Resets::Names names{tensor.key(), "optimizer." + tensor.slot, "optimizer"};
  std::swap(names[0], names[slots_of_other.empty() ? 2 : slots_of_other.contains(tensor.slot) ? 0 : 1]);
  return names;
}

std::set<std::string> slot_names(const Optimizer& optimizer) {
  std::set<std::string> names;
  for (const Tensor& tensor : optimizer.tensors) names.insert(tensor.slot);
  return names;
}

Tensor zeros_like(const Tensor& place, Catalog& catalog) {
  Tensor tensor = Tensor::of(place.name, {.record = catalog.add_bytes(std::string(16, '\0')),
                                          .dtype = place.dtype,
                                          .shape = place.shape,
                                          .strides_bytes = Dims(place.shape.size(), 0)});
  std::tie(tensor.slot, tensor.plain_number) = std::tie(place.slot, place.plain_number);
  return tensor;
}

std::vector<Tensor> carry_slots(TemplateFit& fit) {
  const Optimizer& own = fit.checkpoint.main().optimizer();
  const Optimizer& like = fit.like.main().optimizer();
  if (like.tensors.empty() && !like.groups.empty())
    return fit.resets.has({"optimizer"}) ? std::vector<Tensor>() : own.tensors;
  const Slots values = slots_by_parameter(own);
  const Slots places = slots_by_parameter(like);
  const std::set<std::string> own_slots = slot_names(own);
  const std::set<std::string> like_slots = slot_names(like);
  std::vector<Tensor> tensors;
  for (const Tensor& place : like.tensors) {
    const Tensor* value = find_slot(values, place.name, place.slot);
    const Resets::Names names = names_of_slot(place, own_slots);
    if (value == nullptr) fit.resets.need(names, "only the template has this optimizer state");
    if (value == nullptr || fit.resets.has(names)) {
      tensors.push_back(zeros_like(place, fit.catalog));
    } else if (value->shape != place.shape) {
      throw input_error("does not match the template: '{}' has the shape {}, not {}", place.key(),
                        to_string(value->shape), to_string(place.shape));
    } else if (const std::optional<double> number = value->number(fit.catalog);
               number && (value->plain_number != place.plain_number || value->dtype != place.dtype)) {
      tensors.push_back(fit.scalar_like(place, *number));
    } else {
      fit.widen(tensors.emplace_back(*value), place.dtype);
    }
  }
  for (const Tensor& tensor : own.tensors) {
    if (find_slot(places, tensor.name, tensor.slot) == nullptr)
      fit.resets.need(names_of_slot(tensor, like_slots), "only the source has this optimizer state");
  }
  return tensors;
}

Value carry_options(TemplateFit& fit, const ParameterGroup& place, const Value& own) {
  Value options = fit.adopt(place.options);
  for (const auto& [key, value] : place.options.entries()) {
    if (comes_from_template(key, fit.is_foreign)) continue;
    const Resets::Names names{to_string(TreePath{key}), "optimizer"};
    if (key == "lr" && !own.has(key)) fit.resets.need(names, "the source records no learning rate");
    if (own.has(key) && !fit.resets.has(names)) options.set(key, as_kind_of(value, own.at(key)));
  }
  return options;
}

}  // namespace

void TemplateFit::carry_optimizer() {
  Optimizer& own = checkpoint.main().optimizer();
  const bool starts_afresh = resets.has({"optimizer"});
  if (starts_afresh) own = {};
  if (own.naming != Optimizer::Naming::known)
    throw input_error(
        "does not tell which parameter each optimizer id is; list the names for --optimizer-names, or add --reset "
        "optimizer");
  if (like.main().optimizer().naming != Optimizer::Naming::known)
    throw input_error(
        "the template does not tell which parameter each optimizer id is; save it with an optimizer that was given "
        "named_parameters()");
  source_groups = match_groups(own, like.main().optimizer(), is_foreign);
  if (is_foreign) note_other_decay(own, like.main().optimizer(), checkpoint.notes);

  Optimizer result{.tensors = carry_slots(*this),
                   .other_slots = own.other_slots,
                   .other_keys = adopt(like.main().optimizer().other_keys)};
  const Slots slots = slots_by_parameter(result);
  for (size_t g = 0; g < like.main().optimizer().groups.size(); ++g) {
    const ParameterGroup& place = like.main().optimizer().groups[g];
    const bool is_idle = !source_groups[g] && !own.groups.empty();
    Value options =
        is_idle ? adopt(place.options)
                : carry_options(*this, place, source_groups[g] ? own.groups[*source_groups[g]].options : Value());
    // Some fused optimizers count per group, and others leave a zero there.
    const Tensor* step = place.parameters.empty() ? nullptr : find_slot(slots, place.parameters.front(), "step");
    if (options.get("step").is_integer() && options.at("step") != 0 && step != nullptr)
      options.set("step", std::llround(step->number(catalog).value_or(0)));
    result.groups.push_back({options, place.parameters});
  }
  for (const auto& [key, value] : own.other_keys.entries()) {
    if (result.other_keys.has(key)) {
      result.other_keys.set(key, value);
    } else {
      resets.need({"optimizer." + to_string(TreePath{key})}, "only the source's optimizer has it");
    }
  }
  for (const auto& entry : like.main().optimizer().other_keys.entries()) {
    if (!own.other_keys.has(entry.first))
      resets.need({"optimizer." + to_string(TreePath{entry.first})}, "only the template's optimizer has it");
  }
  own = std::move(result);
}

}  // namespace reshard
