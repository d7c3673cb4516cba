#include <algorithm>

#include "base/text.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/safetensors_shards.hpp"
#include "pytorch/side_files.hpp"
#include "trainer/trainer.hpp"

namespace reshard::dcp {
namespace {

std::vector<std::string> folders_like(Source& source, const char* glob) {
  std::vector<std::string> folders = source.folders();
  std::erase_if(folders, [&](const std::string& folder) { return glob == nullptr || !matches_glob(glob, folder); });
  return folders;
}

/// A name as plain as `model` needs files of this format in it. Others tell a damaged checkpoint too.
bool has_model_folder(Source& source, const Trainer& trainer) {
  return std::ranges::any_of(folders_like(source, trainer.model_folder), [&](const std::string& folder) {
    return folder != trainer.model_folder || is_in(source, folder);
  });
}

/// The one that saves each part in a folder of its own, as the source has them.
const Trainer* trainer_of(Source& source) {
  const auto found =
      std::ranges::find_if(all_trainers(), [&](const Trainer& trainer) { return has_model_folder(source, trainer); });
  return found == all_trainers().end() ? nullptr : &*found;
}

Checkpoint read_parts(Source& source, const Trainer& trainer, ReadOptions options) {
  std::vector<std::string> models = folders_like(source, trainer.model_folder);
  std::vector<std::string> optimizers = folders_like(source, trainer.optimizer_folder);
  for (auto* folders : {&models, &optimizers}) std::ranges::sort(*folders, natural_less);
  size_t chosen = std::ranges::find(models, options.model_key) - models.begin();
  if (chosen != models.size()) options.model_key.clear();
  chosen %= models.size();
  std::vector<std::string> main{models[chosen]};
  const bool is_paired = optimizers.size() == models.size() || (chosen == 0 && !optimizers.empty());
  if (options.parts != Parts::model && is_paired) main.push_back(optimizers[chosen]);
  Checkpoint checkpoint = read_folders(source, main, options);
  if (models.size() > 1)
    checkpoint.notes.remark("of the models {}, '{}' is the main one; --model-key names another", list_some(models),
                            main.front());
  if (options.parts == Parts::model) return checkpoint;
  for (const std::string& folder : source.folders()) {
    const bool is_part = std::ranges::count(models, folder) + std::ranges::count(optimizers, folder) != 0 ||
                         (!trainer.files_beside.empty() && is_in(source, folder));
    if (is_part && std::ranges::count(main, folder) == 0) add_folder_to_state(source, folder, checkpoint);
  }
  for (const char* name : trainer.files_beside) {
    if (const SourceFile* file = source.find(name)) {
      add_side_file(checkpoint, source, *file, name);
      checkpoint.side_files.back().describes_model = false;
    }
  }
  return checkpoint;
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return is_in(source, "") || trainer_of(source) != nullptr || !safetensors_shards_in(source).empty();
}

Checkpoint read(Source& source, const ReadOptions& options) {
  if (is_in(source, "")) return read_folders(source, {""}, options);
  if (const Trainer* trainer = trainer_of(source)) return read_parts(source, *trainer, options);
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
