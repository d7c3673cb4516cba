#include <algorithm>

#include "base/text.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/safetensors_shards.hpp"
#include "trainer/trainer.hpp"

namespace reshard::dcp {
namespace {

std::vector<std::string> folders_like(Source& source, const char* glob) {
  std::vector<std::string> folders = source.folders();
  std::erase_if(folders, [&](const std::string& folder) { return glob == nullptr || !matches_glob(glob, folder); });
  return folders;
}

/// The one that saves each part in a folder of its own, as the source has them.
const Trainer* trainer_of(Source& source) {
  const auto found = std::ranges::find_if(
      all_trainers(), [&](const Trainer& trainer) { return !folders_like(source, trainer.model_folder).empty(); });
  return found == all_trainers().end() ? nullptr : &*found;
}

std::vector<std::string> folders_of_parts(Source& source, const Trainer& trainer, Parts parts) {
  std::vector<std::string> found;
  for (const char* glob : {trainer.model_folder, parts == Parts::model ? nullptr : trainer.optimizer_folder}) {
    const std::vector<std::string> folders = folders_like(source, glob);
    if (folders.size() > 1)
      throw input_error("holds several models or optimizers ({}); name the folder of one", list_some(folders));
    found.insert(found.end(), folders.begin(), folders.end());
  }
  return found;
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return is_in(source, "") || trainer_of(source) != nullptr || !safetensors_shards_in(source).empty();
}

Checkpoint read(Source& source, const ReadOptions& options) {
  if (is_in(source, "")) return read_folders(source, {""}, options);
  if (const Trainer* trainer = trainer_of(source))
    return read_folders(source, folders_of_parts(source, *trainer, options.parts), options);
  return read_safetensors_shards(source, safetensors_shards_in(source));
}

const Format format{.name = format_name,
                    .summary = "PyTorch's distributed checkpoint: FSDP, FSDP2, torchtitan, Trainer",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out},
                    .companions = "optimizer_+([0-9])/*"};

}  // namespace reshard::dcp
