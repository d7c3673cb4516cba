/// What one rank finds in a destination. Each folder is listed once, which spares a request for each file.
#pragma once

#include <map>
#include <set>

#include "codec/manifest.hpp"
#include "pipeline/workspace.hpp"

namespace reshard {

/// Names are relative to the destination. It leaves out staging folders and other litter, and the objects of an
/// interrupted run in a bucket, which the next run completes or removes.
class DestinationView {
 public:
  DestinationView(const Workspace& workspace, std::string path);

  [[nodiscard]] Storage& storage() const { return storage_; }
  [[nodiscard]] std::string path_of(std::string_view name) const;
  [[nodiscard]] const std::set<std::string>& unfinished() const { return unfinished_; }

  /// In natural order, and with whole names.
  [[nodiscard]] const std::vector<FolderEntry>& list(const std::string& folder) const;
  [[nodiscard]] const FolderEntry* find(std::string_view name) const;
  /// The files that a glob matches, whose stars do not cross slashes.
  [[nodiscard]] std::vector<std::string> matches(const std::string& folder, const std::string& glob) const;
  /// Nothing for one that is absent or cannot be parsed. The names of its files start with its folder.
  [[nodiscard]] std::optional<Manifest> manifest(std::string_view name) const;

  [[nodiscard]] Error refusal(std::string_view name, std::string problem) const {
    return {ErrorKind::usage, path_of(name), std::move(problem)};
  }

 private:
  Storage& storage_;
  std::string path_;
  std::set<std::string> unfinished_;
  mutable std::map<std::string, std::vector<FolderEntry>> listings_;
  mutable std::map<std::string, const FolderEntry*, std::less<>> entries_;
};

}  // namespace reshard
