#include "formats/hf/adapter.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::hf {
namespace {

constexpr const char* adapter_folder = "lora_adapter";
constexpr std::string_view peft_prefix = "base_model.model.";

bool is_lora(const Tensor& tensor) { return matches_glob("*.lora_[AB].default.weight", tensor.name); }

std::string name_in_base(const std::string& name) {
  return name.starts_with(peft_prefix) ? replace_all(name.substr(peft_prefix.size()), ".base_layer.", ".") : name;
}

}  // namespace

void split_off_adapter(Checkpoint& checkpoint, Catalog& catalog) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  const std::optional<std::string_view> text = checkpoint.side_text(lora_settings_name, catalog);
  if (!text || std::ranges::none_of(model, is_lora) || std::ranges::all_of(model, is_lora)) return;
  const Value settings = blame(lora_settings_name, [&] { return parse_json(*text); });
  const int64_t rank = blame(lora_settings_name, [&] { return settings.at("r").as_integer(); });
  if (!settings.get("lora_alpha").is_number() || settings.at("lora_alpha") == 0)
    throw input_error("expected the adapter's lora_alpha in {}, found {}; add the job's", lora_settings_name,
                      describe(settings.get("lora_alpha")));
  Part adapter{.place = {{adapter_folder}}};
  std::set<std::string> modules;
  for (Tensor& tensor : std::exchange(model, {})) {
    if (!is_lora(tensor)) {
      tensor.tied_to = name_in_base(tensor.tied_to);
      tensor.name = name_in_base(tensor.name);
      model.push_back(std::move(tensor));
      continue;
    }
    if (tensor.shape.size() != 2 || tensor.shape[contains(tensor.name, ".lora_A.") ? 0 : 1] != rank)
      throw input_error("has '{}' of shape {}, but {} gives the rank {}", tensor.name, to_string(tensor.shape),
                        lora_settings_name, rank);
    modules.insert(name_in_base(tensor.name.substr(0, tensor.name.rfind(".lora_"))));
    tensor.name = replace_all(tensor.name, ".default.weight", ".weight");
    adapter.tensors.push_back(std::move(tensor));
  }
  checkpoint.parts.push_back(std::move(adapter));
  const Value config = Value::dict({{"peft_type", "LORA"},
                                    {"task_type", settings.get("task_type")},
                                    {"r", rank},
                                    {"lora_alpha", settings.at("lora_alpha")},
                                    {"target_modules", Value::list({modules.begin(), modules.end()})}});
  std::erase_if(checkpoint.side_files, [](const SideFile& file) { return file.content.name == lora_settings_name; });
  set_side_text(checkpoint, catalog, join_path(adapter_folder, "adapter_config.json"), to_json(config) + "\n");
  checkpoint.notes.remark(
      "the model is the base, which training has not changed; what it has learnt is the adapter in '{}/', for peft's "
      "PeftModel.from_pretrained",
      adapter_folder);
}

void add_adapter(Layout& layout, const Checkpoint& checkpoint) {
  for (const Part& part : checkpoint.parts) {
    if (part.place.path == std::vector<Value>{adapter_folder})
      layout.files.push_back(
          safetensors_file(join_path(adapter_folder, "adapter_model.safetensors"), pointers_to(part.tensors)));
  }
}

}  // namespace reshard::hf
