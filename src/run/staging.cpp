#include "run/staging.hpp"

#include <set>

#include "base/text.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr size_t longest_name_in_root = 200;  // Leaves room for the suffix.

}  // namespace

std::vector<std::string> staging_roots_of(Storage& storage, const std::string& destination) {
  std::vector roots{join_path(destination, staging_suffix)};
  if (!storage.traits(destination).can_rename) return roots;
  const bool is_alias = !stays_inside(base_name(destination)) || storage.link_target(destination);
  const std::string path = is_alias ? storage.resolve(destination) : destination;
  roots.push_back(join_path(parent_of(path),
                            fmt::format(".{}{}", base_name(path).substr(0, longest_name_in_root), staging_suffix)));
  return roots;
}

std::string destination_of_root(Storage& storage, const std::string& root) {
  const std::string name = base_name(root);
  const size_t length = name.size() - staging_suffix.size();
  std::string own = length == 0 ? "" : name.substr(1, length - 1);
  for (const FolderEntry& entry :
       own.size() == longest_name_in_root ? storage.list(parent_of(root)) : std::vector<FolderEntry>()) {
    if (entry.is_folder && entry.name.starts_with(own)) own = entry.name;
  }
  return parent_of(root).empty() && own.empty() ? "." : join_path(parent_of(root), own);
}

std::vector<std::string> run_folders_in(Storage& storage, const std::string& root) {
  std::set<std::string> folders;
  for (const FolderEntry& entry : storage.list(root)) {
    if (entry.is_folder && entry.name.starts_with("run-")) folders.insert(join_path(root, entry.name));
    // Release 0.1 kept these in the staging folder itself.
    if (matches_glob("@(new|journal|last|old|replaced)", entry.name)) folders.insert(root);
  }
  return {folders.begin(), folders.end()};
}

std::unique_ptr<Lock> lock_or_refuse(Storage& storage, const std::string& root, const std::string& destination) {
  std::unique_ptr<Lock> lock = storage.try_lock(root);
  if (!lock) throw Error(ErrorKind::busy, destination, "another run is writing here; wait for it to end");
  return lock;
}

Error taken_over(const std::string& destination) {
  return {ErrorKind::busy, destination, "another run has taken over here, since this one seemed to be dead"};
}

}  // namespace reshard
