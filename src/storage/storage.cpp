#include "storage/storage.hpp"

#include <algorithm>

#include "storage/path.hpp"

namespace reshard {

std::vector<std::string> files_under(Storage& storage, const std::string& folder) {
  std::vector<std::string> names;
  for (const FolderEntry& entry : storage.list(folder)) {
    if (!entry.is_folder) {
      names.push_back(entry.name);
      continue;
    }
    for (const std::string& name : files_under(storage, join_path(folder, entry.name))) {
      names.push_back(join_path(entry.name, name));
    }
  }
  std::ranges::sort(names);
  return names;
}

std::string read_whole(Storage& storage, const std::string& path, int64_t size) {
  std::string bytes(static_cast<size_t>(size), '\0');
  const std::span<char> buffer(bytes);
  storage.open_to_read(path)->read(0, {&buffer, 1});
  return bytes;
}

}  // namespace reshard
