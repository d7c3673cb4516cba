#include "formats/shared/zero/default_native.hpp"

#include <algorithm>

#include "codec/torch_writer.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/names.hpp"

namespace reshard::zero {
namespace {

/// The newest version whose files have just these entries.
constexpr std::string_view written_version = "0.19.6";

Value wrapper_of(int64_t stage) {
  const Value scaler = instance_of(Value::global("deepspeed.runtime.fp16.loss_scaler", "LossScaler"),
                                   Value::dict({{"cur_scale", 1.0}, {"dynamic", false}}));
  Value wrapper = Value::dict(
      {{"zero_stage", Value::call(Value::global("deepspeed.runtime.zero.config", "ZeroStageEnum"), {stage})},
       {"ds_version", written_version}});
  if (stage != 3) return wrapper;  // The job then keeps its own scaler.
  for (const auto& [key, value] :
       {Value::Entry{"loss_scaler", scaler}, {"dynamic_loss_scale", false}, {"overflow", false}})
    wrapper.set(key, value);
  return wrapper;
}

}  // namespace

Value default_native(const Checkpoint& checkpoint, int64_t stage, Notes& notes) {
  if (stage < 1 || stage > 3) throw usage_error("--zero-stage expects 1, 2 or 3, found {}", stage);
  const Optimizer& optimizer = checkpoint.main().optimizer();
  if (checkpoint.main().tensors.empty() || optimizer.groups.empty() || optimizer.naming != Optimizer::Naming::known) {
    throw input_error(
        "DeepSpeed's layout needs a model, and an optimizer with groups and names; use --like with a checkpoint of the "
        "new job");
  }
  const auto slots = slots_by_parameter(optimizer);
  std::unordered_map<std::string, size_t> group_of;
  for (size_t g = 0; g < optimizer.groups.size(); ++g) {
    for (const std::string& name : optimizer.groups[g].parameters) {
      if (slots.empty() || slots.contains(name)) group_of[name] = g;
    }
  }
  std::vector<Value> groups;
  while (groups.size() < optimizer.groups.size()) groups.push_back(Value::list());
  Value module = Value::dict();
  Value buffers = Value::list();
  Value frozen = Value::list();
  Value shared = Value::dict();
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const bool is_buffer =
        !group_of.contains(tensor.name) && (!is_castable(tensor.dtype) || is_likely_buffer(tensor.name));
    module.set(tensor.name, torch_dtype(is_buffer ? tensor.dtype : checkpoint.training_dtype.value_or(tensor.dtype)));
    if (!tensor.tied_to.empty() && !is_buffer) {
      shared.set(tensor.name, tensor.tied_to);
    } else {
      (group_of.contains(tensor.name) ? groups[group_of[tensor.name]]
       : is_buffer                    ? buffers
                                      : frozen)
          .push_back(tensor.name);
    }
  }
  const bool is_bf16 = std::ranges::any_of(
      module.entries(), [](const Value::Entry& entry) { return entry.second == torch_dtype(DType::bfloat16); });
  notes.guessed(
      "the layout is for a ZeRO-{} job {}whose groups are the source's, each in the model's order; DeepSpeed gives no "
      "warning if the job is different, so prefer --like",
      stage, is_bf16 ? "in bf16 " : "");
  const Value model_file = Value::dict({{"module", Value()},
                                        {"buffer_names", buffers},
                                        {"optimizer", Value()},
                                        {"param_shapes", Value()},
                                        {"frozen_param_shapes", Value()},
                                        {"shared_params", shared},
                                        {"frozen_param_fragments", Value()},
                                        {"lr_scheduler", Value()},
                                        {"skipped_steps", 0},
                                        {"global_steps", checkpoint.step.value_or(0)},
                                        {"dp_world_size", Value()},
                                        {"mp_world_size", 1},
                                        {"ds_version", written_version}});
  return Value::dict({{"stage", stage},
                      {"masters_key", stage == 3 ? masters_of_stage_3 : masters_of_stage_2},
                      {"prefix", is_bf16 ? "bf16_" : ""},
                      {"model_file", model_file},
                      {"optimizer_file", Value::dict({{"ds_version", written_version}})},
                      {"wrapper", wrapper_of(stage)},
                      {"module", module},
                      {"frozen", frozen},
                      {"groups", Value::list(groups)},
                      {"world", 1},
                      {"round_robin", false},
                      {"sub_group_size", 1'000'000'000},
                      {"alignment", 1}});
}

}  // namespace reshard::zero
