#include "pipeline/given_config.hpp"

#include "codec/json.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard {

GivenConfig read_given_config(Inputs& inputs, const std::string& path, const Writer& writer, Notes& notes,
                              const std::string& adapter) {
  if (path.empty()) return {};
  const bool is_for_export = writer.outline_of != nullptr;
  Source source(inputs, {path});
  Checkpoint given;
  if (source.is_folder()) {
    const SourceFile* own = stays_inside(adapter) ? source.find(join_path(adapter, adapter_config_name)) : nullptr;
    if (own != nullptr) add_side_file(given, source, *own, adapter_config_name);
    take_side_files(given, source);
    if (is_for_export && given.side_file("config.json") != nullptr) take_other_files(given, source, notes);
  } else if (source.files().size() == 1) {
    add_side_file(given, source, *source.files().front(), "config.json");
    attempt([&] {
      if (parse_python_json(given.side_text("config.json", inputs.catalog).value_or("")).has("peft_type"))
        given.side_files.front().content.name = adapter_config_name;
    });
  }
  if (given.side_file("config.json") == nullptr && given.side_file(adapter_config_name) == nullptr)
    throw file_error(path, "expected a config.json or an {}, or a folder with one", adapter_config_name);
  // transformers would take a folder with an adapter's config for an adapter.
  std::erase_if(given.side_files, [&](const SideFile& file) {
    return !file.describes_model || (is_for_export && file.content.name == adapter_config_name);
  });
  return {std::move(given.side_files),
          is_for_export && source.is_folder() ? writer.outline_of(source) : family::Outline()};
}

void put_side_files(Checkpoint& checkpoint, std::span<const SideFile> files) {
  for (const SideFile& file : files) {
    std::erase_if(checkpoint.side_files, [&](const SideFile& old) { return old.content.name == file.content.name; });
    checkpoint.side_files.push_back(file);
  }
}

}  // namespace reshard
