#include "formats/megatron/masters.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/megatron/remainders.hpp"
#include "formats/megatron/slices.hpp"
#include "formats/megatron/towers.hpp"
#include "pytorch/master_check.hpp"

namespace reshard::megatron {

void check_masters(Checkpoint& checkpoint, const Args& args, Source& source) {
  const TensorIndex model(checkpoint.main().tensors);
  std::vector<MasterAndWeight> pairs;
  for (const Tensor& master : checkpoint.main().optimizer().tensors) {
    const Tensor* weight = model.find(master.name);
    if (master.slot == master_slot && weight != nullptr && weight->shape == master.shape)
      pairs.push_back({&master, weight});
  }
  // The args do not tell whether the job's Transformer Engine was new enough to keep remainders.
  if ((args.all.empty() || args.is_set("use_precision_aware_optimizer")) && are_remainders(pairs, source)) {
    checkpoint.native.set("remainders", true);
    checkpoint.notes.remark(
        "the master weights are joined from the weights and the precision-aware optimizer's remainders");
    return;
  }
  check_masters(pairs, source,
                "the optimizer is from another save, is damaged, or is not arranged as reshard works out; --only model "
                "reads the weights");
}

void promote_masters(Checkpoint& checkpoint, Catalog& catalog) {
  std::map<std::string, Tensor> joined;
  const TensorIndex slots(checkpoint.main().optimizer().tensors);
  for (Tensor& tensor : checkpoint.main().tensors) {
    const Tensor* master = slots.find(tensor.first_name() + "." + master_slot);
    if (master == nullptr) continue;
    if (checkpoint.native.has("remainders") && tensor.dtype != DType::float32) {
      if (!joined.contains(master->name)) joined[master->name] = master_from(tensor, *master, catalog);
      master = &joined.at(master->name);
    }
    if (tensor.tied_to.empty() && tensor.dtype != master->dtype) checkpoint.main().working_copies.push_back(tensor);
    if (tensor.dtype == master->dtype) set_aside(tensor, Fate::working_copy, catalog);
    tensor.take_values_of(*master);
  }
  std::erase_if(checkpoint.main().optimizer().tensors, [](const Tensor& tensor) { return tensor.slot == master_slot; });
}

void demote_masters(Checkpoint& checkpoint, bool optimizer_has_masters, bool has_flat_buckets, Catalog& catalog) {
  const bool has_remainders = optimizer_has_masters && checkpoint.native.has("remainders");
  const Args args = Args::of(checkpoint);
  const TensorIndex copies(checkpoint.main().working_copies);
  std::vector<std::string> rounded;
  for (Tensor& tensor : checkpoint.main().tensors) {
    if (!is_parameter(tensor.name) || !is_castable(tensor.dtype)) continue;
    const bool is_trained = !is_frozen(tensor.name, args);
    if (has_remainders && is_trained) {
      if (tensor.dtype != DType::float32)
        throw input_error(
            "expected a float32 master weight for '{}', of which the precision-aware optimizer keeps the low half, "
            "found {}",
            tensor.name, name_of(tensor.dtype));
      if (tensor.tied_to.empty())
        checkpoint.main()
            .optimizer()
            .tensors.emplace_back(remainder_of(tensor, has_flat_buckets ? DType::int16 : DType::float32, catalog))
            .slot = master_slot;
      tensor.take_values_of(weight_of(tensor, catalog));
      continue;
    }
    if (optimizer_has_masters && is_trained && tensor.tied_to.empty())
      checkpoint.main().optimizer().tensors.emplace_back(tensor).slot = master_slot;
    const Tensor* copy = copies.find(tensor.first_name());
    if (copy != nullptr && copy->shape == tensor.shape) tensor.take_values_of(*copy);
    const DType dtype = checkpoint.training_dtype.value_or(tensor.dtype);
    const auto is_wider = [&](const Piece& piece) { return item_bytes(piece.stored) > item_bytes(dtype); };
    if (!(optimizer_has_masters && is_trained) && dtype != tensor.dtype && std::ranges::any_of(tensor.pieces, is_wider))
      rounded.push_back(tensor.name);
    tensor.dtype = dtype;
  }
  if (!rounded.empty())
    checkpoint.notes.remark("Megatron keeps all parameters in {}, to which these are rounded: {}",
                            name_of(checkpoint.training_dtype.value_or(DType::float32)), list_some(rounded));
  checkpoint.main().working_copies.clear();
  for (Tensor& slot : checkpoint.main().optimizer().tensors) {
    if (optimizer_has_masters && is_castable(slot.dtype) && !slot.shape.empty()) slot.dtype = DType::float32;
  }
}

}  // namespace reshard::megatron
