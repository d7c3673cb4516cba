#include "pytorch/side_files.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr const char* weights_or_state =
    "@(*.@(safetensors|bin|pt|pth|ckpt|h5|msgpack|onnx*|gguf|ggml|ot|tflite|mlmodel|npy|npz|distcp|pkl|nemo|tar|tgz|"
    "engine|pb)|*.index?(.*).json|.metadata)";
constexpr const char* other_exports =
    "@(*.@(safetensors|pt|pth|ckpt|h5|onnx|gguf|tflite|mlmodel|distcp|pb)|*model*.bin|weight.bin)";
constexpr const char* of_the_run =
    "@(.*|__pycache__|*reshard.json|latest*|zero_to_*.py|*.@(log|out|err)|log?(s)|wandb|runs|tensorboard|events.out.*)";

bool is_known(Source& source, const SourceFile& file) {
  const bool is_in_folder = !parent_of(file.name).empty();
  return (source.wrote(file) && source.manifest()->find(file.name)->side) ||
         is_side_file(is_in_folder ? parent_of(file.name) + "/" : file.name);
}

}  // namespace

void add_side_file(Checkpoint& checkpoint, Source& source, const SourceFile& file, std::string name) {
  source.use(file);
  const RecordId record = file.size <= largest_side_file_in_memory(name)
                              ? source.catalog().add_bytes(source.read(file))
                              : source.catalog().add({file.base, file.size, file.id});
  const auto shard = shard_in_name(name);
  const bool describes_model = !is_training_file(name);
  checkpoint.side_files.push_back(
      {Tensor::of(std::move(name), View::dense(record, 0, DType::uint8, {file.size})), shard, describes_model});
}

void set_side_text(Checkpoint& checkpoint, Catalog& catalog, const std::string& name, std::string_view text) {
  std::erase_if(checkpoint.side_files, [&](const SideFile& file) { return file.content.name == name; });
  const View view = View::dense(catalog.add_bytes(text), 0, DType::uint8, {std::ssize(text)});
  checkpoint.side_files.push_back({Tensor::of(name, view), std::nullopt, !is_training_file(name)});
}

void drop_byte_order_mark(Checkpoint& checkpoint, Catalog& catalog, std::string_view name) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  if (const std::optional<std::string_view> text = checkpoint.side_text(name, catalog); text && text->starts_with(mark))
    set_side_text(checkpoint, catalog, std::string(name), std::string(text->substr(mark.size())));
}

void take_side_files(Checkpoint& checkpoint, Source& source) {
  std::set<std::string> folders{""};
  for (const std::string& folder : source.is_folder() ? source.folders() : std::vector<std::string>()) {
    if (is_side_file(folder + "/")) folders.insert(folder);
  }
  for (const Manifest::File& file : source.manifest() ? source.manifest()->files : std::vector<Manifest::File>()) {
    if (file.side && source.is_folder() && source.find(file.name) != nullptr) folders.insert(parent_of(file.name));
  }
  for (const std::string& folder : folders) {
    for (const SourceFile* file : source.files(folder)) {
      if (!source.is_used(*file) && checkpoint.side_file(file->name) == nullptr && is_known(source, *file))
        add_side_file(checkpoint, source, *file, file->name);
    }
  }
}

void take_other_files(Checkpoint& checkpoint, Source& source, Notes& notes) {
  const auto is_large = [](const SourceFile* file) { return file->size > 256 * mib; };
  const auto is_of_other_export = [&](const SourceFile* file) {
    return is_large(file) || matches_glob(other_exports, base_name(file->name));
  };
  std::vector<std::string> left;
  std::vector<std::string> folders(source.is_folder() ? 1 : 0);
  for (size_t next = 0; next < folders.size(); ++next) {
    const std::string folder = folders[next];
    const SourceFiles files = source.files(folder);
    // sentence-transformers numbers the folders of its further modules.
    if (!folder.empty() && !matches_glob("+([0-9])_*", folder) && std::ranges::any_of(files, is_of_other_export)) {
      left.push_back(folder + "/");
      continue;
    }
    for (const SourceFile* file : files) {
      if (source.is_used(*file) || is_known(source, *file) || !source.can_read(file->path) ||
          matches_glob(of_the_run, base_name(file->name)))
        continue;
      if (is_large(file) || (folder.empty() && matches_glob(weights_or_state, file->name))) {
        if (matches_glob("!(model*|pytorch_model*|optimizer*).@(pt|pth|bin|safetensors)", file->name))
          left.push_back(file->name);
        continue;
      }
      add_side_file(checkpoint, source, *file, file->name);
      checkpoint.side_files.back().is_other = true;
      checkpoint.side_files.back().shard.reset();
    }
    constexpr int64_t deepest = 2;  // Links may form a loop.
    for (const std::string& inner : source.folders(folder)) {
      if (!matches_glob(of_the_run, base_name(inner)) && !step_in_name(base_name(inner)) &&
          std::ranges::count(inner, '/') < deepest)
        folders.push_back(inner);
    }
  }
  if (!left.empty())
    notes.dropped("{} in the model's folder, which reshard assumes to be other weights", list_some(left));
}

}  // namespace reshard
