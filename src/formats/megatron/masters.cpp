#include "formats/megatron/masters.hpp"

#include "formats/megatron/slices.hpp"
#include "pytorch/master_check.hpp"

namespace reshard::megatron {

void check_masters(const Checkpoint& checkpoint, Source& source) {
  const TensorIndex model(checkpoint.main().tensors);
  std::vector<MasterAndWeight> pairs;
  for (const Tensor& master : checkpoint.main().optimizer().tensors) {
    const Tensor* weight = model.find(master.name);
    if (master.slot == master_slot && weight != nullptr && weight->shape == master.shape)
      pairs.push_back({&master, weight});
  }
  check_masters(pairs, source,
                "the optimizer is from another save, is damaged, or is not arranged as reshard works out; --only model "
                "reads the weights");
}

void promote_masters(Checkpoint& checkpoint) {
  const TensorIndex slots(checkpoint.main().optimizer().tensors);
  for (Tensor& tensor : checkpoint.main().tensors) {
    const Tensor* master = slots.find(tensor.first_name() + "." + master_slot);
    if (master == nullptr) continue;
    if (tensor.tied_to.empty() && tensor.dtype != master->dtype) checkpoint.main().working_copies.push_back(tensor);
    tensor.take_values_of(*master);
  }
  std::erase_if(checkpoint.main().optimizer().tensors, [](const Tensor& tensor) { return tensor.slot == master_slot; });
}

void demote_masters(Checkpoint& checkpoint, bool optimizer_has_masters) {
  const TensorIndex copies(checkpoint.main().working_copies);
  for (Tensor& tensor : checkpoint.main().tensors) {
    if (!is_parameter(tensor.name) || !is_castable(tensor.dtype)) continue;
    if (optimizer_has_masters && tensor.tied_to.empty())
      checkpoint.main().optimizer().tensors.emplace_back(tensor).slot = master_slot;
    const Tensor* copy = copies.find(tensor.first_name());
    if (copy != nullptr && copy->shape == tensor.shape) tensor.take_values_of(*copy);
    tensor.dtype = checkpoint.training_dtype.value_or(tensor.dtype);
  }
  checkpoint.main().working_copies.clear();
  for (Tensor& slot : checkpoint.main().optimizer().tensors) {
    if (optimizer_has_masters && is_castable(slot.dtype) && !slot.shape.empty()) slot.dtype = DType::float32;
  }
}

}  // namespace reshard::megatron
