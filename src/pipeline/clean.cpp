#include "pipeline/clean.hpp"

#include <algorithm>

#include "pipeline/site.hpp"
#include "run/journal.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

class Cleaner {
 public:
  Cleaner(Workspace& workspace, bool only_lists)
      : storage_(workspace.destination_storage()), threads_(workspace.inputs.threads), only_lists_(only_lists) {}

  void search(const std::string& folder) {
    std::vector<FolderEntry> entries = storage_.list(folder);
    std::ranges::sort(entries, {}, &FolderEntry::name);
    for (const FolderEntry& entry : entries) {
      const std::string path = join_path(folder, entry.name);
      if (entry.name.starts_with('.') && entry.name.ends_with(staging_suffix)) {
        take(path);
      } else if (entry.is_folder && entry.obstacle == Obstacle::none && !storage_.link_target(path)) {
        search(path);
      }
    }
  }

  void take(const std::string& root) {
    storage_.refresh(root);
    const std::optional<FolderEntry> entry = storage_.link_target(root) ? std::nullopt : storage_.look_up(root);
    if (!entry || (!entry->is_folder && (entry->size != 0 || !entry->name.starts_with(".probe-")))) return;
    Leftover& leftover = found.emplace_back(Leftover{root});
    if (!entry->is_folder) {
      if (!only_lists_) storage_.remove(root);
      return;
    }
    measure(leftover);
    try {
      if (only_lists_) {
        std::ignore = lock_or_refuse(storage_, root, root);
      } else {
        remove(root);
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::busy) throw;
      leftover.is_in_use = true;
    }
  }

  std::vector<Leftover> found;

 private:
  void measure(Leftover& leftover) {
    if (!storage_.traits(leftover.path).can_rename) {
      const JournalHead head = read_journal_head(storage_, join_path(leftover.path, "journal")).value_or(JournalHead());
      leftover.uploads = std::ssize(head.files);
      for (const JournalHead::File& file : head.files) leftover.bytes += file.size;
      return;
    }
    for (const std::string& run : run_folders_in(storage_, leftover.path)) {
      const std::string folder = join_path(run, "new");
      for (const std::string& name : files_under(storage_, folder))
        leftover.bytes += storage_.look_up(join_path(folder, name)).value_or(FolderEntry()).size;
    }
  }

  void remove(const std::string& root) {
    if (storage_.traits(root).can_rename) return remove_from_disk(storage_, root);
    if (base_name(root) == staging_suffix) {
      stage_in_bucket(storage_, parent_of(root), threads_)->discard();
    } else {
      std::ignore = lock_or_refuse(storage_, root, root);
    }
  }

  Storage& storage_;
  int threads_;
  bool only_lists_;
};

}  // namespace

std::vector<Leftover> clean(Workspace& workspace, const std::string& path, bool only_lists) {
  const std::string folder = without_trailing_slashes(path);
  if (folder.empty()) throw usage_error("the path is empty");
  Group& group = workspace.group;
  Cleaner cleaner(workspace, only_lists);
  if (find_sites(group, workspace.destination_storage(), folder).leader_of(group.rank()) == group.rank()) {
    if (workspace.destination_storage().traits(folder).can_rename)
      cleaner.take(staging_roots_of(workspace.destination_storage(), folder).back());
    cleaner.search(folder);
  }
  std::vector<Leftover> all;
  for (const auto& of_rank : gather(group, cleaner.found)) all.insert(all.end(), of_rank.begin(), of_rank.end());
  return all;
}

}  // namespace reshard
