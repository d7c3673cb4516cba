#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/composer/composer.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::composer {
namespace {

std::string text_of(const Value& file) {
  const Value& content = file.at("content");
  if (file.get("file_extension") == ".json") return to_json(content) + "\n";
  return content.is_sequence() ? join(content.as_texts(), "\n") : content.as_bytes();
}

}  // namespace

void take_embedded_files(Checkpoint& checkpoint, Catalog& catalog) {
  const Value embedded = checkpoint.state.get("state").get("integrations").get("huggingface");
  const Value config = embedded.get("model").get("config");
  if (!config.has("content")) return;
  checkpoint.native.set("hf_prefix", "model.");
  set_side_text(checkpoint, catalog, "config.json", text_of(config));
  if (const Value peft = embedded.at("model").get("peft_config"); peft.has("content"))
    set_side_text(checkpoint, catalog, "adapter_config.json", text_of(peft));
  if (!embedded.get("tokenizer").is_dict()) return;
  for (const auto& [key, file] : embedded.at("tokenizer").entries()) {
    if (!file.has("content")) continue;  // DCP does not store an empty dict.
    // Up to version 0.16.0 the key lacks the extension.
    const std::string& extension = file.at("file_extension").as_text();
    const std::string name = key.as_text() + (key.as_text().ends_with(extension) ? "" : extension);
    if (!matches_glob("+([A-Za-z0-9_-])*([A-Za-z0-9_.-]).@(json|txt|model|py|jinja|tiktoken)", name) ||
        name.ends_with(manifest_name) || checkpoint.side_file(name) != nullptr) {
      checkpoint.notes.dropped(
          "the embedded file '{}' stays in the state, since that is not a valid name for a tokenizer's file", name);
    } else {
      set_side_text(checkpoint, catalog, name, text_of(file));
    }
  }
}

}  // namespace reshard::composer
