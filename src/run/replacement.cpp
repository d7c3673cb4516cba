#include "run/replacement.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/manifest.hpp"
#include "storage/path.hpp"

namespace reshard {

std::string Replacement::inside(std::string_view name) const { return join_path(run_, name); }

void Replacement::carry_out(const std::vector<std::string>& replaced, const std::vector<std::string>& last) {
  move(destination_, inside("old"), replaced);
  check_free(destination_, files_under(storage_, inside("new")));
  storage_.put(inside("order"), join(last, "\n"), durability_);
  sync_names_under(storage_, run_, durability_);
  storage_.disk().rename(inside("order"), inside("replaced"));
  complete();
}

bool Replacement::is_under_way() const {
  return storage_.look_up(inside("old")) || storage_.look_up(inside("replaced"));
}

/// Release 0.1 moved the names that come last into a folder `last`, and renamed `old` to `replaced`.
void Replacement::settle() {
  if (storage_.look_up(inside("replaced"))) return complete();
  move_all(inside("old"), destination_);
  move_all(inside("last"), inside("new"));
  for (const char* name : {"last", "old", "order"}) storage_.remove(inside(name));
}

void Replacement::complete() {
  sync_names(storage_, run_, durability_);
  move_all(inside("new"), destination_, split(read_if_there(storage_, inside("replaced")).value_or(""), '\n'));
  move_all(inside("last"), destination_);
  for (const std::string& name : files_under(storage_, inside("old"))) {
    for (std::string folder = parent_of(name); !folder.empty(); folder = parent_of(folder))
      storage_.remove_folder_if_empty(join_path(destination_, folder));
  }
  // The journal must never speak of files that are gone, and `old` never outlast `replaced`.
  for (const char* name : {"journal", "new", "last", "old"}) storage_.remove(inside(name));
  sync_names(storage_, run_, durability_);
  storage_.remove(inside("replaced"));
}

void Replacement::check_free(const std::string& to, const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    const std::string path = join_path(to, name);
    if (!storage_.look_up(path) && !storage_.link_target(path)) continue;
    throw Error(ErrorKind::usage, path,
                fmt::format("has appeared while the files of {} were being moved, and reshard will not replace it; "
                            "move it away, and run the command again",
                            run_));
  }
}

/// A folder that is made has the permissions of the one whose files it takes.
void Replacement::make_folder_like(const std::string& from, const std::string& to, const std::string& name) {
  const std::string path = join_path(to, name);
  if (storage_.look_up(path)) return;
  if (!name.empty()) make_folder_like(from, to, parent_of(name));
  storage_.make_folder(path);
  attempt([&] { storage_.disk().set_mode(path, storage_.look_up(join_path(from, name)).value().mode | 0700); });
}

void Replacement::move(const std::string& from, const std::string& to, const std::vector<std::string>& names) {
  std::set<std::string> folders;
  for (const std::string& name : names) {
    if (!folders.contains(parent_of(name))) make_folder_like(from, to, parent_of(name));
    storage_.disk().rename(join_path(from, name), join_path(to, name));
    for (std::string folder = name; !folder.empty();) folders.insert(folder = parent_of(folder));
  }
  for (const std::string& folder : folders) sync_names(storage_, join_path(to, folder), durability_);
}

void Replacement::move_all(const std::string& from, const std::string& to, const std::vector<std::string>& last) {
  std::vector<std::string> names = files_under(storage_, from);
  const std::set<std::string> late(last.begin(), last.end());
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return std::pair(name.ends_with(manifest_name), late.contains(name));
  });
  check_free(to, names);
  move(from, to, names);
}

void sync_names(Storage& storage, const std::string& folder, Durability durability) {
  if (durability == Durability::synced) storage.disk().sync_folder(folder);
}

void sync_names_under(Storage& storage, const std::string& folder, Durability durability) {
  if (durability == Durability::unsynced) return;
  for (const FolderEntry& entry : storage.list(folder)) {
    const std::string path = join_path(folder, entry.name);
    if (entry.is_folder && !storage.link_target(path)) sync_names_under(storage, path, durability);
  }
  storage.disk().sync_folder(folder);
}

}  // namespace reshard
