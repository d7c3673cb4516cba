#include "bucket/listing.hpp"

#include "storage/path.hpp"

namespace reshard::bucket {

Listing::Listing(std::string start, std::vector<FolderEntry> objects) : start_(std::move(start)) {
  for (FolderEntry& object : objects) objects_.emplace(std::string(object.name), std::move(object));
}

std::optional<FolderEntry> Listing::look_up(const std::string& key) const {
  if (const auto object = objects_.find(key); object != objects_.end()) {
    FolderEntry entry = object->second;
    entry.name = base_name(key);
    return entry;
  }
  const auto inner = objects_.lower_bound(key + "/");
  if (inner == objects_.end() || !inner->first.starts_with(key + "/")) return std::nullopt;
  return FolderEntry{base_name(key), 0, true};
}

std::vector<FolderEntry> Listing::children(const std::string& prefix) const {
  std::vector<FolderEntry> entries;
  for (auto next = objects_.lower_bound(prefix); next != objects_.end() && next->first.starts_with(prefix); ++next) {
    const size_t slash = next->first.find('/', prefix.size());
    if (slash == std::string::npos) {
      entries.push_back(next->second);
    } else if (std::string folder = next->first.substr(0, slash + 1);
               entries.empty() || entries.back().name != folder) {
      entries.push_back({std::move(folder), 0, true});
    }
  }
  return entries;
}

}  // namespace reshard::bucket
