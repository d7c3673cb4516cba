#include "formats/peft/peft.hpp"

#include "base/text.hpp"
#include "codec/json.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::peft {
namespace {

bool detect(Source& source, const ReadOptions& /*options*/) {
  return source.find(adapter_weights_name) != nullptr && source.find(adapter_config_name) != nullptr;
}

Checkpoint read(Source& source, const ReadOptions& /*options*/) {
  Checkpoint checkpoint;
  checkpoint.main().tensors = std::move(read_safetensors_files(source, {source.find(adapter_weights_name)}).front());
  Notes unheard;  // The ledger names what is left.
  take_other_files(checkpoint, source, unheard);
  return checkpoint;
}

void take_adapter(Checkpoint& checkpoint, const Target& target) {
  Adapter adapter = adapter_in(checkpoint, target.catalog, target.adapter);
  if (const std::string unknown = unknown_arithmetic_in(adapter.config); unknown.empty()) {
    std::ignore = lora_of(adapter);
  } else {
    checkpoint.notes.unchecked("the adapter's tensors against its config, which has {}", unknown);
  }
  if (!adapter.base.empty())
    checkpoint.notes.dropped(
        "the base model's {}; if the job has changed those, as by adding tokens, use --merge to keep them",
        counted(std::ssize(adapter.base), "tensor"));
  checkpoint.main().tensors = std::move(adapter.tensors);
  if (checkpoint.side_file(adapter_config_name) == nullptr)
    set_side_text(checkpoint, target.catalog, adapter_config_name, to_json(adapter.config) + "\n");
}

void prepare(Checkpoint& checkpoint, const Target& target, const Selection& /*selection*/) {
  // An adapter of another method stays as peft has saved it.
  if (checkpoint.format != format.name || has_lora(checkpoint.main())) take_adapter(checkpoint, target);
  drop_byte_order_mark(checkpoint, target.catalog, adapter_config_name);
  // With a config.json, transformers would look for the base model in this folder.
  std::erase_if(checkpoint.side_files, [](const SideFile& file) {
    return matches_glob("?(generation_)config.json", file.content.name) || file.content.name == lora_settings_name;
  });
}

Layout lay_out(const Checkpoint& checkpoint, const Target& /*target*/) {
  Layout layout{.claims = {"adapter_model.@(safetensors|bin)"}};
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
  layout.files.push_back(safetensors_file(adapter_weights_name, pointers_to(checkpoint.main().tensors)));
  layout.files.back().is_marker = true;
  return layout;
}

}  // namespace

const Format format{.name = "peft",
                    .summary = "a LoRA adapter's folder, for PeftModel.from_pretrained",
                    .kind = Format::Kind::model,
                    .detect = detect,
                    .read = read,
                    .writer = {.prepare = prepare, .lay_out = lay_out},
                    .fingerprinted_as = "safetensors"};

}  // namespace reshard::peft
