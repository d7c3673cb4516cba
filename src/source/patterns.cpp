#include "source/patterns.hpp"

#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// Turns `{rank}`, `{RANK}` and `{rank:05d}` into a glob.
std::string placeholders_to_glob(std::string part) {
  for (const std::string_view opening : {"{rank", "{RANK"}) {
    for (size_t at = part.find(opening); at != std::string::npos; at = part.find(opening, at + 1)) {
      const size_t close = part.find('}', at);
      if (close != std::string::npos) part.replace(at, close - at + 1, "+([0-9])");
    }
  }
  return part;
}

std::vector<std::string> expand_part(Storage& storage, const std::string& folder, const std::string& part) {
  const std::string literal = join_path(folder, part);
  if (part.find_first_of("*?[{") == std::string::npos || storage.look_up(literal)) return {literal};
  const std::string glob = placeholders_to_glob(part);
  std::vector<std::string> matches;
  for (const FolderEntry& entry : storage.list(folder)) {
    const bool hidden = entry.name.starts_with('.') && !part.starts_with('.');
    if (!hidden && matches_glob(glob, entry.name)) matches.push_back(join_path(folder, entry.name));
  }
  return matches;
}

}  // namespace

std::vector<FolderEntry> expand_path(Storage& storage, const std::string& path) {
  storage.refresh(without_trailing_slashes(path));
  std::vector<std::string> paths{root_of(path)};
  for (const std::string& part : split(path.substr(paths.front().size()), '/')) {
    std::vector<std::string> longer;
    for (const std::string& folder : paths) {
      for (std::string& match : expand_part(storage, folder, part)) longer.push_back(std::move(match));
    }
    paths = std::move(longer);
  }
  std::vector<FolderEntry> found;
  for (std::string& candidate : paths) {
    if (auto entry = storage.look_up(candidate)) found.emplace_back(std::move(*entry)).name = std::move(candidate);
  }
  return found;
}

bool is_litter(std::string_view name) {
  return name == ".DS_Store" || name == "__MACOSX" || name.starts_with("._") || name.ends_with(staging_suffix) ||
         matches_glob("@(.nfs|.fuse_hidden)+([0-9a-f])", std::string(name));
}

}  // namespace reshard
