#include "pytorch/side_files.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace reshard {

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

void take_side_files(Checkpoint& checkpoint, Source& source) {
  for (const SourceFile* file : source.files()) {
    if (source.is_used(*file)) continue;
    const bool listed = source.wrote(*file) && source.manifest()->find(file->name)->side;
    if (checkpoint.side_file(file->name) == nullptr && (listed || is_side_file(file->name))) {
      add_side_file(checkpoint, source, *file, file->name);
    }
  }
}

}  // namespace reshard
