#include "formats/megatron/groups.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "formats/megatron/towers.hpp"
#include "model/value_walk.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard::megatron {
namespace {

bool has_decay(const Tensor& parameter, const Args& args) {
  if (args.is_set("apply_wd_to_qk_layernorm") && matches_glob("*.[qk]_layernorm.*", parameter.name)) return true;
  return parameter.shape.size() != 1 && !parameter.name.ends_with(".bias");
}

bool has_own_rate(const Value& group) {
  return group.get("is_decoupled_lr") == true || group.get("default_config") == false;
}

bool is_trained(const Tensor& tensor) { return tensor.tied_to.empty() && is_parameter(tensor.name); }

}  // namespace

const Value& inner_state_dict(const Value& saved) { return saved.has("optimizer") ? saved.at("optimizer") : saved; }

size_t SavedGroups::add(const Value& group) {
  if (group.get("step").is_number()) add_step(group.at("step").as_number(), true);
  Value options = group.without({"params", "step"});
  options.set("is_expert_parallel", false);
  options.set("params", Value());
  auto known =
      std::ranges::find_if(groups_, [&](const Group& other) { return !first_difference(other.options, options); });
  if (known == groups_.end()) known = groups_.insert(known, {options});
  known->chains.insert(chain_of(group.get("is_expert_parallel") == true, grid_));
  return known - groups_.begin();
}

void SavedGroups::add_step(double step, bool is_of_group) {
  if (!(step >= 0 && step < 1e15)) throw input_error("expected a count of optimizer steps, found {}", step);
  if (!is_of_group && has_own_steps_ && step_ != step)
    throw input_error("has parameters of step {} and of step {}; is a file from another save?", step_.value_or(0),
                      step);
  // A group without parameters may have missed steps.
  if (!is_of_group || !has_own_steps_) step_ = is_of_group ? std::max(step, step_.value_or(0)) : step;
  has_own_steps_ = has_own_steps_ || !is_of_group;
}

std::optional<size_t> SavedGroups::group_of(const Tensor& parameter) const {
  const bool is_apart = (parameter.name == embedding_name || parameter.name == output_name) &&
                        std::ranges::any_of(groups_, has_own_rate, &Group::options);
  const Chain chain = chain_of(Name::parse(parameter.name).expert.has_value(), grid_);
  const auto fits = [&](const Group& group) {
    const Value decay = group.options.get("wd_mult");
    return group.chains.contains(chain) && has_own_rate(group.options) == is_apart &&
           (!decay.is_number() || decay.as_number() != 0) == has_decay(parameter, args_);
  };
  if (std::ranges::count_if(groups_, fits) != 1) return std::nullopt;
  return std::ranges::find_if(groups_, fits) - groups_.begin();
}

void SavedGroups::finish(Checkpoint& checkpoint, Catalog& catalog) const {
  if (groups_.empty()) throw input_error("has an optimizer without parameter groups; --only model reads the weights");
  Optimizer& optimizer = checkpoint.main().optimizer();
  for (const Group& group : groups_) optimizer.groups.push_back({group.options});
  const Tensor step = tensor_of_number(std::llround(step_.value_or(0)), catalog);
  std::vector<Tensor> steps;
  std::vector<std::string> guessed;
  for (const Tensor& parameter : checkpoint.main().tensors) {
    if (!is_trained(parameter) || is_frozen(parameter.name, args_)) continue;
    const std::optional<size_t> group = group_of(parameter);
    if (!group) guessed.push_back(parameter.name);
    optimizer.groups[group.value_or(0)].parameters.push_back(parameter.name);
    if (!step_) continue;
    steps.emplace_back(step).name = parameter.name;
    steps.back().slot = "step";
  }
  std::ranges::move(steps, std::back_inserter(optimizer.tensors));
  if (!guessed.empty()) {
    checkpoint.notes.guessed("the job made its own optimizer groups, and the first group is assumed to hold {}",
                             list_some(guessed));
    checkpoint.native.set("stock_order", false);
  }
  checkpoint.native.set("step_in_group", !has_own_steps_);
}

void regroup(Checkpoint& checkpoint) {
  std::vector<ParameterGroup>& groups = checkpoint.main().optimizer().groups;
  const Value first = groups.empty() ? Value::dict() : groups.front().options.without({"param_names"});
  groups.clear();
  for (const double decay : {1.0, 0.0}) {
    ParameterGroup& group = groups.emplace_back(ParameterGroup{first.shallow_copy()});
    const Value own = Value::dict({{"wd_mult", decay},
                                   {"lr_mult", 1.0},
                                   {"is_expert_parallel", false},
                                   {"is_decoupled_lr", false},
                                   {"default_config", true}});
    for (const auto& [key, value] : own.entries()) group.options.set(key, value);
    if (decay == 0) group.options.set("weight_decay", 0.0);
    for (const Tensor& parameter : checkpoint.main().tensors) {
      if (is_trained(parameter) && has_decay(parameter, {}) == (decay != 0)) group.parameters.push_back(parameter.name);
    }
  }
  checkpoint.notes.guessed("the optimizer gets Megatron's two groups, with the options of the source's first");
}

JobGroups::JobGroups(const Checkpoint& checkpoint, const Grid& grid, Catalog& catalog)
    : is_distributed(checkpoint.native.get("optimizer") != "plain"),
      has_masters(is_distributed || checkpoint.training_dtype != DType::float32),
      checkpoint_(checkpoint),
      step_in_group_(is_distributed || checkpoint.native.get("step_in_group") == true) {
  for (size_t i = 0; i < checkpoint.main().optimizer().groups.size(); ++i) {
    for (const std::string& name : checkpoint.main().optimizer().groups[i].parameters) {
      positions_[name] = i;
      used_.emplace(i, chain_of(Name::parse(name).expert.has_value(), grid));
    }
  }
  for (const Tensor& tensor : checkpoint.main().optimizer().tensors) {
    if (tensor.slot != "step") continue;
    if (step_ && step_->number(catalog) != tensor.number(catalog))
      throw input_error("'{}' and '{}' differ, but Megatron has one step for all; use --only model", step_->key(),
                        tensor.key());
    if (!step_) step_ = tensor;
  }
  if (!step_ || !step_->number(catalog)) return;
  step_count_ = std::llround(step_->number(catalog).value_or(0));
  step_ = counter_as_tensor(*step_, catalog);
}

std::vector<std::pair<size_t, Value>> JobGroups::of(Chain chain) const {
  std::vector<std::pair<size_t, Value>> groups;
  for (size_t i = 0; i < checkpoint_.main().optimizer().groups.size(); ++i) {
    // The distributed optimizer looks its groups up, and the plain one goes by their positions.
    if (!is_distributed && !used_.contains({i, chain})) continue;
    Value& options =
        groups.emplace_back(i, checkpoint_.main().optimizer().groups[i].options.without({"params"})).second;
    options.set("is_expert_parallel", chain == Chain::experts);
    if (step_ && step_in_group_) options.set("step", step_count_);
  }
  return groups;
}

size_t JobGroups::group_of(const Tensor& parameter) const {
  const auto found = positions_.find(parameter.first_name());
  if (found != positions_.end()) return found->second;
  throw input_error("'{}' is in no group of the optimizer, which Megatron needs; use --only model", parameter.name);
}

Value JobGroups::state_dict(Chain chain) const {
  Value groups = Value::list();
  for (const auto& group : of(chain)) groups.push_back(group.second);
  Value inner = Value::dict({{"param_groups", groups}});
  if (!has_masters) return inner;
  Value outer = Value::dict({{"optimizer", inner}});
  if (const Value* scaler = checkpoint_.state.find("grad_scaler")) outer.set("grad_scaler", *scaler);
  return outer;
}

}  // namespace reshard::megatron
