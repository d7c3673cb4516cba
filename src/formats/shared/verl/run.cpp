#include "formats/shared/verl/run.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard::verl {

std::string pointed_step(Source& source) {
  const SourceFile* pointer = source.find(std::string(pointer_name));
  const std::vector<std::string> folders = source.folders();
  const auto is_step = [](const std::string& name) { return name.starts_with(step_prefix); };
  if (pointer == nullptr || std::ranges::none_of(folders, is_step)) return "";
  const std::string text(pointer->size > 4 * kib ? "..." : trimmed(source.read(*pointer)));
  const std::string step = fmt::format("{}{}", step_prefix, text);
  if (std::ranges::count(folders, step) != 0) return step;
  throw file_error(pointer->path, "expected the number of a step in this folder, found {}; name a step's folder",
                   describe(text));
}

std::optional<std::string> folder_of_megatron_model(Source& source) {
  std::string folder = pointed_step(source);
  const auto has = [&](const char* name) {
    return std::ranges::count(source.folders(folder), join_path(folder, name)) != 0;
  };
  if (has("actor")) folder = join_path(folder, "actor");
  if (has("dist_ckpt") && has("huggingface")) return folder;
  if (!has("model")) return std::nullopt;
  folder = join_path(folder, "model");
  return has("huggingface") ? std::optional(folder) : std::nullopt;
}

}  // namespace reshard::verl
