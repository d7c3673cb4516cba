/// `fsdp_dtensor`: plain DCP of whole tensors in float32, in which the halves of a gated weight are apart.
#include <algorithm>

#include "formats/megatron/saved.hpp"
#include "formats/megatron/saved_parts.hpp"
#include "formats/shared/dcp/saved_tree.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

std::string name_of_key(std::string_view key) {
  for (const std::string_view wrapper = "module."; key.starts_with(wrapper);) key.remove_prefix(wrapper.size());
  return with_local_norms(Name::parse(std::string(key)).text());
}

/// `by_key` has tensors of one slot, or the weights.
void take_tensors(const Value& by_key, const std::string& slot, const TensorTree& tree, std::vector<Tensor>& tensors) {
  for (const auto& [key, value] : by_key.entries()) {
    std::string whole = key.as_text();
    Tensor tensor = tree.tensors.at(value.as_tensor());
    if (const std::optional<KeyOfParts> fused = KeyOfParts::of(whole, by_key)) {
      std::vector<Tensor> parts;
      for (const std::string& ending : fused->endings)
        parts.push_back(tree.tensors.at(by_key.at(fused->whole + ending).as_tensor()));
      if (!whole.ends_with(fused->endings.front())) continue;
      whole = fused->whole;
      tensor = concatenate(parts, 0);
    }
    tensor.name = name_of_key(whole);
    tensor.slot = slot;
    tensors.push_back(std::move(tensor));
  }
}

void take_fsdp_optimizer(Saved& saved, const TensorTree& tree, Catalog& catalog) {
  const Value& optimizer = tree.root.at("optimizer");
  if (!optimizer.has("param_to_group_meta"))
    return saved.leave_out_optimizer("it has no 'param_to_group_meta', which an optimizer in fsdp_dtensor should have");
  set_steps_aside(tree, optimizer, catalog);
  Value groups = Value::list();
  for (const auto& entry : optimizer.at("param_to_group_meta").entries()) groups.push_back(entry.second);
  saved.take_groups(tree, Value::dict({{"param_groups", groups}}), catalog);
  std::map<std::string, Value> by_slot;
  for (const auto& [key, slots] : optimizer.at("state").entries()) {
    for (const auto& [slot, value] : slots.entries()) {
      if (slot == "step") {
        saved.groups.add_step(
            value.is_tensor() ? tree.tensors.at(value.as_tensor()).number(catalog).value_or(-1) : value.as_number(),
            false);
      } else {
        by_slot.try_emplace(slot.as_text(), Value::dict()).first->second.set(key, value);
      }
    }
  }
  for (const auto& [slot, by_key] : by_slot)
    take_tensors(by_key, slot, tree, saved.checkpoint.main().optimizer().tensors);
  saved.checkpoint.native.set("optimizer", "distributed");
}

}  // namespace

std::optional<Saved> read_fsdp(Source& source, const std::string& folder, const Value& other_args,
                               const ReadOptions& options) {
  Notes notes;
  dcp::SavedTree items(source, folder, false, notes);
  const TensorTree& tree = items.tree;
  if (!tree.root.get("model").is_dict()) return std::nullopt;
  items.locate_tensors({}, options, notes);
  Saved saved(tree, tree.root, "fsdp", other_args);
  if (saved.args.is_hybrid() && Grid(saved.args).tp > 1)
    throw input_error(
        "is the fsdp_dtensor of a hybrid model with tensor parallelism, which is unsupported; have Megatron save it as "
        "torch_dist");
  Checkpoint& checkpoint = saved.checkpoint;
  checkpoint.notes.add(notes);
  Value weights = Value::dict();
  for (const auto& [key, value] : tree.root.at("model").entries()) {
    if (value.is_tensor() && !is_extra_state(key.as_text())) {
      weights.set(key, value);
    } else {
      checkpoint.main().extras.set(name_of_key(key.as_text()), tree.attach_to(checkpoint, value));
    }
  }
  take_tensors(weights, "", tree, checkpoint.main().tensors);
  if (saved.args.is_set("bf16")) checkpoint.training_dtype = DType::bfloat16;
  if (saved.args.is_set("fp16")) checkpoint.training_dtype = DType::float16;
  for (const char* key : {"rng_state", "rerun_state_machine"})
    set_aside(tree.root.get(key), tree.tensors, Fate::dropped, source.catalog());
  if (tree.root.has("rng_state"))
    checkpoint.notes.dropped("the RNG state; start a job on the layout fsdp with --no-load-rng");
  if (tree.root.has("optimizer"))
    saved.read_for_optimizer(options, [&] { take_fsdp_optimizer(saved, tree, source.catalog()); });
  return saved;
}

}  // namespace reshard::megatron
