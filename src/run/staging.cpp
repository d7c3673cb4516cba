#include "run/staging.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "codec/manifest.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

std::string root_beside(const std::string& destination) {
  constexpr size_t longest_name = 200;  // Leaves room for the suffix.
  return join_path(parent_of(destination),
                   fmt::format(".{}{}", base_name(destination).substr(0, longest_name), staging_suffix));
}

}  // namespace

Staging::Staging(Storage& storage, std::string destination, Durability durability)
    : storage_(storage),
      destination_(std::move(destination)),
      durability_(durability),
      destination_exists_(storage.look_up(destination_).has_value()),
      root_(destination_exists_ ? join_path(destination_, staging_suffix) : root_beside(destination_)) {
  for (std::string parent = parent_of(root_); !parent.empty() && !storage.look_up(parent); parent = parent_of(parent)) {
    made_parents_.push_back(parent);
  }
  storage.make_folder(root_);
  lock_ = storage.try_lock(inside("lock"));
  if (!lock_) throw Error(ErrorKind::system, destination_, "another run is writing here; wait for it to end");
  settle();
  storage.make_folder(folder());
}

Staging::~Staging() {
  try {
    settle();
    storage_.remove(root_);
    for (const std::string& parent : made_parents_) storage_.remove_folder_if_empty(parent);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): what is left stays for the next run to mend
  }
}

bool Staging::is_pending(Storage& storage, const std::string& destination) {
  const std::string root = join_path(destination, staging_suffix);
  return storage.look_up(join_path(root, "old")) || storage.look_up(join_path(root, "replaced"));
}

std::string Staging::inside(std::string_view name) const { return join_path(root_, name); }

void Staging::sync(const std::string& folder) {
  if (durability_ == Durability::synced) storage_.sync_folder(folder);
}

void Staging::sync_tree(const std::string& folder) {
  if (durability_ == Durability::unsynced) return;
  for (const FolderEntry& entry : storage_.list(folder)) {
    if (entry.is_folder) sync_tree(join_path(folder, entry.name));
  }
  sync(folder);
}

void Staging::move(const std::string& from, const std::string& to, const std::string& name) {
  storage_.make_folder(parent_of(join_path(to, name)));
  storage_.rename(join_path(from, name), join_path(to, name));
}

void Staging::move_all_to_destination(const std::string& from) {
  std::vector<std::string> names = files_under(storage_, from);
  std::ranges::stable_partition(names, [](const std::string& name) { return !name.ends_with(manifest_name); });
  std::vector<std::string> folders;
  for (const std::string& name : names) {
    move(from, destination_, name);
    for (std::string folder = name; !folder.empty();) folders.push_back(folder = parent_of(folder));
  }
  std::ranges::sort(folders);
  folders.erase(std::ranges::unique(folders).begin(), folders.end());
  for (const std::string& folder : folders) sync(join_path(destination_, folder));
}

/// Leaves the destination with one whole checkpoint or with none, and the staging folder with only its lock.
void Staging::settle() {
  if (storage_.look_up(inside("replaced"))) {
    for (const char* name : {"new", "last", "pointers"}) move_all_to_destination(inside(name));
  } else {
    move_all_to_destination(inside("old"));
  }
  for (const char* name : {"new", "last", "pointers", "old", "replaced"}) storage_.remove(inside(name));
}

void Staging::publish(const std::vector<std::string>& last, const std::vector<std::string>& replaced,
                      const std::vector<std::string>& pointers) {
  if (!destination_exists_) {
    sync_tree(folder());
    storage_.rename(folder(), destination_);
    sync(parent_of(destination_));
    for (const std::string& parent : made_parents_) sync(parent_of(parent));
    return;
  }
  for (const std::string& name : last) move(folder(), inside("last"), name);
  for (const std::string& name : pointers) move(folder(), inside("pointers"), name);
  storage_.make_folder(inside("old"));
  for (const std::string& name : replaced) move(destination_, inside("old"), name);
  sync_tree(root_);
  storage_.rename(inside("old"), inside("replaced"));
  sync(root_);
  settle();
  for (const std::string& name : replaced) {
    if (!parent_of(name).empty()) storage_.remove_folder_if_empty(join_path(destination_, parent_of(name)));
  }
}

}  // namespace reshard
