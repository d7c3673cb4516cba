#include "formats/hf/adapter.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/weight_files.hpp"

namespace reshard::hf {

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  Layout layout;
  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  std::erase_if(tensors, [](const Tensor* tensor) { return tensor->is_implied; });
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
  add_adapter(layout, checkpoint);
  add_weight_files(layout, tensors, target.size("max-shard-size"), Container::safetensors);
  return layout;
}

}  // namespace reshard::hf
