#include "formats/megatron/nemo.hpp"

#include "base/text.hpp"

namespace reshard::megatron {

Value read_nemo_context(Source& source) {
  constexpr int64_t largest = 64 * mib;  // A tokenizer may lie there, also in a folder of its own.
  std::vector<std::string> folders = source.folders("context");
  folders.emplace_back("context");
  Value files = Value::dict();
  for (const std::string& folder : folders) {
    for (const SourceFile* file : source.files(folder)) {
      if (file->size <= largest) files.set(file->name, Value::bytes(source.read(*file)));
    }
  }
  return files;
}

void prepare_nemo_context(Checkpoint& checkpoint, const Value& layout) {
  const bool has_context = checkpoint.native.has("nemo_context");
  if (layout == "nemo" && !has_context)
    throw usage_error(
        "--layout nemo needs the folder 'context', which only NeMo makes; give a checkpoint of NeMo 2 with --like");
  if (layout == "nemo" || !has_context) return;
  checkpoint.notes.dropped("NeMo's folder 'context'; --layout nemo keeps it");
  checkpoint.native = checkpoint.native.without({"nemo_context"});
}

void add_nemo_context(Layout& layout, const Checkpoint& checkpoint) {
  for (const auto& [name, bytes] : checkpoint.native.at("nemo_context").entries()) {
    if (!name.as_text().starts_with("context/") || contains(name.as_text(), "/../"))
      throw input_error("expected a file of NeMo's folder 'context', found {}", describe(name));
    layout.files.push_back(file_of_bytes(name.as_text(), bytes.as_bytes()));
  }
}

}  // namespace reshard::megatron
