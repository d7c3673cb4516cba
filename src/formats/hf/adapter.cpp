#include "formats/hf/adapter.hpp"

#include <algorithm>

#include "codec/json.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::hf {
namespace {

constexpr const char* adapter_folder = "lora_adapter";

}  // namespace

void split_off_adapter(Checkpoint& checkpoint, const Target& target) {
  if (checkpoint.side_file(lora_settings_name) == nullptr || !has_frozen_base(checkpoint.main())) return;
  Adapter adapter = adapter_in(checkpoint, target.catalog, target.adapter);
  std::ignore = lora_of(adapter);
  checkpoint.main().tensors = std::move(adapter.base);
  checkpoint.parts.push_back({.tensors = std::move(adapter.tensors), .place = {{adapter_folder}}});
  std::erase_if(checkpoint.side_files, [](const SideFile& file) { return file.content.name == lora_settings_name; });
  set_side_text(checkpoint, target.catalog, join_path(adapter_folder, adapter_config_name),
                to_json(adapter.config) + "\n");
  checkpoint.notes.remark(
      "the model is the base, which training has not changed; what it has learnt is the adapter in '{}/', for peft's "
      "PeftModel.from_pretrained; --merge makes one model of both",
      adapter_folder);
}

void add_adapter(Layout& layout, const Checkpoint& checkpoint) {
  for (const Part& part : checkpoint.parts) {
    if (part.place.path == std::vector<Value>{adapter_folder})
      layout.files.push_back(
          safetensors_file(join_path(adapter_folder, adapter_weights_name), pointers_to(part.tensors)));
  }
}

}  // namespace reshard::hf
