#include "formats/dcp/safetensors_shards.hpp"

#include <map>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "codec/safetensors.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/shard_set.hpp"

namespace reshard::dcp {
namespace {

/// Returns the number of ranks. Throws if one before the last has no file.
int count_shards(const SourceFiles& files) {
  SourceFiles firsts;
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) {
    const int64_t rank = parse_count(split(file->name, '-')[1]).value_or(0) - 1;
    if (!ranks.empty() && ranks.back() == rank) continue;
    firsts.push_back(file);
    ranks.push_back(rank);
  }
  return static_cast<int>(
      order_by_rank(firsts, ranks, std::ranges::max(ranks) + 1, "the model (the names count from 1)").size());
}

}  // namespace

SourceFiles safetensors_shards_in(Source& source) {
  SourceFiles files = source.files();
  std::erase_if(files, [](const SourceFile* file) {
    return !matches_glob("shard-+([0-9])-model-+([0-9])-of-+([0-9]).safetensors", file->name);
  });
  return files;
}

Checkpoint read_safetensors_shards(Source& source, const SourceFiles& files) {
  Checkpoint checkpoint{.shards = count_shards(files)};
  std::vector<SafetensorsFile> headers =
      source.scan(files, [](const SourceFile&, const Window& bytes) { return read_safetensors(bytes); });

  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < files.size(); ++i) {
    blame(files[i]->path, [&] {
      SafetensorsFile& header = headers[i];
      header.stored.move_into(source.catalog());
      const Value places = parse_json(header.metadata.at("DCP_SHARDING_INFO").as_text());
      for (size_t k = 0; k < header.names.size(); ++k) {
        const View& view = header.stored.views[k];
        const Dims origin = places.at(header.names[k]).at("saved_offsets").as_dims();
        const auto [position, is_new] = positions.emplace(header.names[k], checkpoint.main().tensors.size());
        if (is_new)
          checkpoint.main().tensors.push_back(
              {.name = without_wrappers(header.names[k]), .dtype = view.dtype, .shape = view.shape});
        Tensor& tensor = checkpoint.main().tensors[position->second];
        for (size_t axis = 0; axis < std::min({origin.size(), view.shape.size(), tensor.shape.size()}); ++axis) {
          tensor.shape[axis] = std::max(tensor.shape[axis], checked_add(origin[axis], view.shape[axis]));
        }
        tensor.add(view, origin);
      }
    });
  }
  for (Tensor& tensor : checkpoint.main().tensors) finish_with_replicas(tensor, source.catalog());
  checkpoint.notes.unchecked(
      "the files record neither whole shapes nor the number of shards, so any after shard {} would not be missed",
      checkpoint.shards);
  return checkpoint;
}

}  // namespace reshard::dcp
