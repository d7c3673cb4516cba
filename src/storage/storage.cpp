#include "storage/storage.hpp"

#include <algorithm>

#include "storage/path.hpp"

namespace reshard {

Disk& Storage::disk() { throw Error(ErrorKind::system, "", "internal error, please report it: expected a disk"); }

Uploads& Storage::uploads() {
  throw Error(ErrorKind::system, "", "internal error, please report it: expected a bucket");
}

std::vector<FolderEntry> Storage::list(const std::string& folder) {
  std::vector<FolderEntry> entries = list_all(folder);
  std::erase_if(entries, [](const FolderEntry& entry) { return entry.obstacle == Obstacle::dangling_link; });
  return entries;
}

std::vector<std::string> files_under(Storage& storage, const std::string& folder) {
  std::vector<std::string> names;
  for (const FolderEntry& entry : storage.list_all(folder)) {
    if (!entry.is_folder || storage.link_target(join_path(folder, entry.name))) {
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

bool is_folder(Storage& storage, const std::string& path) {
  return storage.look_up(without_trailing_slashes(path)).value_or(FolderEntry()).is_folder;
}

std::string read_whole(Storage& storage, const std::string& path, int64_t size) {
  std::string bytes(static_cast<size_t>(size), '\0');
  const std::span<char> buffer(bytes);
  storage.open_to_read(path, "")->read(0, {&buffer, 1});
  return bytes;
}

std::optional<std::string> read_if_there(Storage& storage, const std::string& path) {
  const std::optional<FolderEntry> entry = storage.look_up(path);
  if (!entry || entry->is_folder) return std::nullopt;
  if (entry->size > gib) throw file_error(path, "expected a small file, found one of {} bytes", entry->size);
  return read_whole(storage, path, entry->size);
}

Error upload_was_aborted(const std::string& path) {
  return {ErrorKind::busy, path,
          "its upload was aborted, by another run or the bucket's rules; run again to start afresh"};
}

Error changed_during_run(const std::string& path) {
  return file_error(path, "has been changed during the run; wait until whatever writes it has finished, and run again");
}

}  // namespace reshard
