#include "formats/shared/zero/groups.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "pytorch/names.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::zero {
namespace {

using Keys = std::vector<std::string>;

/// None if the config was given as a file name.
Value zero_option(const Value& native, const char* key, const Value& otherwise) {
  const Value config = native.at("model_file").get("ds_config");
  if (!config.is_dict()) return {};
  return config.get("zero_optimization").has(key) ? config.at("zero_optimization").at(key) : otherwise;
}

/// The mappings may list the parameters in their original order, and so betray a round robin, or files out of order.
Value uses_round_robin(const Value& native, const std::vector<Keys>& groups, const std::vector<Keys>& mapped) {
  const int64_t world = native.at("world").as_integer();
  if (!native.at("wrapper").has("zero_stage") || native.at("stage") == 3) return false;
  Value answer = zero_option(native, "round_robin_gradients", false);
  for (size_t i = 0; i < std::min(groups.size(), mapped.size()); ++i) {
    const Keys original = without_round_robin(groups[i], world);
    const auto sorted = [](Keys keys) { return std::ranges::sort(keys), keys; };
    Keys distinct = sorted(mapped[i]);
    distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    if (distinct != sorted(groups[i])) continue;
    if (mapped[i] != groups[i] && mapped[i] != original) {
      throw input_error(
          "the optimizer's files do not list the parameters of group {} in their order; are two ranks' files swapped?",
          i);
    }
    if (answer.is_none() && original != groups[i]) answer = mapped[i] == original;
  }
  return answer;
}

Value sub_group_size(const Value& native, const std::vector<std::vector<FlatParameter>>& flats,
                     const std::vector<std::vector<size_t>>& ids) {
  const Value size = zero_option(native, "sub_group_size", 1'000'000'000);
  if (!size.is_number() || !(size.as_number() >= 1)) return {};
  const auto elements = static_cast<int64_t>(std::ceil(std::min(size.as_number(), 1e18)));
  for (const std::vector<size_t>& of_group : ids) {
    std::vector<FlatParameter> members;
    for (const size_t id : of_group) members.insert(members.end(), flats[id].begin(), flats[id].end());
    if (sub_groups_of(members, native.at("module"), native.at("world").as_integer(), elements).size() !=
        of_group.size())
      return {};
  }
  return elements;
}

/// Old fused optimizers count steps per group. Newer ones leave a stale zero there.
void take_group_steps(Checkpoint& checkpoint, Catalog& catalog) {
  Optimizer& optimizer = checkpoint.main().optimizer();
  const bool has_steps = std::ranges::find(optimizer.tensors, "step", &Tensor::slot) != optimizer.tensors.end();
  bool step_in_group = false;
  for (const ParameterGroup& group : optimizer.groups) {
    const Value step = group.options.has("step") ? group.options.at("step")
                                                 : checkpoint.native.at("wrapper").get("base_optimizer_state_step");
    if (has_steps || optimizer.tensors.empty() || !step.is_number()) continue;
    for (const std::string& name : group.parameters) add_plain_slot(optimizer, name, "step", step, catalog);
    step_in_group = true;
  }
  checkpoint.native.set("step_in_group", step_in_group);
}

/// Python 3.11.0 to 3.11.3 pickle a member of an enum by its name, and all others by its value.
int64_t number_of_stage(const Value& stage) {
  constexpr std::array<std::string_view, 4> names{"ZeroStageEnum.disabled", "ZeroStageEnum.optimizer_states",
                                                  "ZeroStageEnum.gradients", "ZeroStageEnum.weights"};
  if (const auto* found = std::ranges::find(names, stage.name()); found != names.end()) return found - names.begin();
  return stage.is_object() ? stage.as_object().arguments.item(0).as_integer() : stage.as_integer();
}

}  // namespace

void take_groups(Checkpoint& checkpoint, const std::vector<std::vector<FlatParameter>>& flats,
                 const Value& param_groups, const std::vector<Keys>& mapped, Catalog& catalog) {
  Value& native = checkpoint.native;
  std::vector<std::vector<size_t>> ids;
  std::vector<Keys> groups;
  size_t next = 0;
  for (size_t g = 0; g < (param_groups.is_none() ? flats.size() : param_groups.items().size()); ++g) {
    const size_t count = param_groups.is_none() ? 1 : param_groups.item(g).at("params").items().size();
    if (count > flats.size() - next)
      throw input_error("the optimizer's groups list more than its {} flat tensors", flats.size());
    ids.emplace_back();
    groups.emplace_back();
    for (; ids.back().size() < count; ++next) {
      ids.back().push_back(next);
      for (const FlatParameter& member : flats[next]) groups.back().push_back(member.key);
    }
  }
  if (next != flats.size())
    throw input_error("the optimizer's groups list {} of its {} flat tensors", next, flats.size());

  native.set("round_robin", uses_round_robin(native, groups, mapped));
  native.set("sub_group_size", native.at("stage") == 3 ? sub_group_size(native, flats, ids) : Value());
  native.set("elastic", param_groups.is_none());
  native.set("groups", Value::list());
  for (size_t g = 0; g < groups.size(); ++g) {
    native.get("groups").push_back(Value::list_of(groups[g]));
    Keys names =
        native.at("round_robin") == true ? without_round_robin(groups[g], native.at("world").as_integer()) : groups[g];
    for (std::string& name : names) name = without_wrappers(name);
    checkpoint.main().optimizer().groups.push_back(
        {options_of_group(param_groups.is_none() ? Value::dict() : param_groups.item(g)), names});
  }
  take_group_steps(checkpoint, catalog);
}

void take_wrapper(Checkpoint& checkpoint, const Value& wrapper) {
  checkpoint.native.set("wrapper", wrapper);
  const Value stage = wrapper.get("zero_stage");
  if (!stage.is_none()) checkpoint.native.set("stage", number_of_stage(stage));
  if (stage.is_none() && wrapper.has("partition_count")) checkpoint.native.set("stage", 1);  // The BF16 optimizer.
  if (wrapper.get("dynamic_loss_scale") != true || !wrapper.has("loss_scaler")) return;
  checkpoint.state.set("loss_scaler", wrapper.at("loss_scaler"));
  checkpoint.native.set("scaler_in_state", true);
}

}  // namespace reshard::zero
