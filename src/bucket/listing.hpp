/// All the objects whose keys start alike, as one request has found them.
#pragma once

#include <map>

#include "storage/storage.hpp"

namespace reshard::bucket {

class Listing {
 public:
  /// `start` is a URL, and the objects are named by their whole keys.
  Listing(std::string start, std::vector<FolderEntry> objects);

  /// Whether it can answer for this URL, and for all below it.
  [[nodiscard]] bool covers(const std::string& path) const { return path.starts_with(start_); }
  [[nodiscard]] std::optional<FolderEntry> look_up(const std::string& key) const;
  /// What the service would list for this prefix, with a slash for the delimiter.
  [[nodiscard]] std::vector<FolderEntry> children(const std::string& prefix) const;

 private:
  std::string start_;
  std::map<std::string, FolderEntry> objects_;
};

}  // namespace reshard::bucket
