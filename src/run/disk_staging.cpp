/// On a disk, an output grows in `run-<token>/new` in the destination's staging folder, which also holds the lock.
///
/// No two runs have one token, unless the second resumes the first. Other nodes may still know a path as the folder
/// that an earlier run has published, and would write there. A new destination appears by one rename of `new`. In one
/// that exists, and on mounts that are not known to rename a folder in one step, the files move one by one.
#include <algorithm>
#include <set>

#include "base/process.hpp"
#include "base/text.hpp"
#include "run/replacement.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// The small files that a killed run may have left directly in a staging folder.
void remove_scraps(Storage& storage, const std::string& root) {
  for (const FolderEntry& entry : storage.list_all(root)) {
    if (matches_glob("@(probe|.probe-*|link|pointer)", entry.name)) storage.remove(join_path(root, entry.name));
  }
}

/// The journal goes first, and for good, so that it never speaks of files that are gone.
void remove_run_folder(Storage& storage, const std::string& run, Durability durability) {
  if (storage.look_up(join_path(run, "journal"))) {
    storage.remove(join_path(run, "journal"));
    sync_names(storage, run, durability);
  }
  storage.remove(run.ends_with(staging_suffix) ? join_path(run, "new") : run);
}

class DiskStaging final : public Staging {
 public:
  DiskStaging(Storage& storage, std::string destination, Durability durability)
      : storage_(storage), destination_(std::move(destination)), durability_(durability) {
    lock();
    remove_scraps(storage_, root_);
    for (const std::string& run : run_folders_in(storage_, root_)) {
      replacement_of(run).settle();
      if (run_.empty() && storage_.look_up(join_path(run, "journal"))) {
        run_ = run;
      } else {
        remove_run(run);
      }
    }
    if (run_.empty()) run_ = fresh_run();
  }
  DiskStaging(const DiskStaging&) = delete;
  DiskStaging& operator=(const DiskStaging&) = delete;

  ~DiskStaging() override {
    attempt([&] {
      if (!lock_->is_held()) return;
      replacement_of(run_).settle();
      if (!is_kept_ || !storage_.look_up(journal_folder())) remove_run(run_);
    });
    lock_.reset();
    attempt([&] {
      for (const std::string& parent : made_parents_) storage_.remove_folder_if_empty(parent);
    });
  }

  [[nodiscard]] std::string folder() const override { return join_path(run_, "new"); }
  [[nodiscard]] std::string journal_folder() const override { return join_path(run_, "journal"); }
  void keep() override { is_kept_ = true; }

  void check_not_lost() const override {
    if (lock_->was_lost()) throw taken_over(destination_);
  }

  void check_abilities(bool needs_links) override {
    if (storage_.disk().mount_of(root_).kind != Mount::Kind::other) return;
    const auto refuse = [&](std::string_view ability, const std::string& why) {
      return Error(ErrorKind::system, destination_,
                   fmt::format("lies on a mount that cannot {} ({}); if that is a bucket, write to its URL instead, as "
                               "in s3://bucket/folder",
                               ability, why));
    };
    if (const auto why = try_to_move_into(root_))
      throw refuse("rename a file, so nothing can be published there safely", *why);
    const std::string link = join_path(root_, "link");
    if (needs_links && !attempt([&] { storage_.disk().make_link(link, "new"); }))
      throw refuse("hold a link", "the output's pointer must be a link");
    if (needs_links) storage_.remove(link);
  }

  /// It also removes what an interrupted publication has added.
  bool can_resume(const JournalHead& head, const std::vector<bool>& is_begun) override {
    if (!storage_.look_up(folder())) return false;  // It may have become the destination.
    std::set<std::string> names;
    for (size_t i = 0; i < head.files.size(); ++i) {
      const std::string path = join_path(folder(), head.files[i].name);
      const std::optional<FolderEntry> entry = storage_.look_up(path);
      if (is_begun[i] && (!entry || entry->size != head.files[i].size)) return false;
      if (entry && (entry->mode & 0600) != 0600) attempt([&] { storage_.disk().set_mode(path, entry->mode | 0600); });
      names.insert(head.files[i].name);
    }
    for (const std::string& name : files_under(storage_, folder())) {
      if (!names.contains(name)) storage_.remove(join_path(folder(), name));
    }
    return true;
  }

  void discard() override {
    if (!lock_->is_held()) throw taken_over(destination_);
    replacement_of(run_).settle();
    remove_run(run_);
    run_ = fresh_run();
  }

  void finish_files(const JournalHead& head, const Publication& publication, Notes& notes) override {
    check_all_are_seen(head);
    const bool has_modes = attempt([&] {
      for (const auto& [name, mode] : publication.modes) storage_.disk().set_mode(join_path(folder(), name), mode);
    });
    if (!has_modes) notes.dropped("the permissions of the files, which the destination does not support");
  }

  void publish(const Publication& publication) override {
    std::vector<std::string> last = publication.markers;
    storage_.make_folder(folder());
    for (const auto& [name, text] : publication.last) {
      storage_.make_folder(parent_of(join_path(folder(), last.emplace_back(name))));
      storage_.put(join_path(folder(), name), text, durability_);
    }
    if (!lock_->is_held()) throw taken_over(destination_);
    if (!is_beside_ || !rename_folder(publication.pointers)) {
      if (const auto why = is_beside_ && exists(destination_) ? try_to_move_into(destination_) : std::nullopt)
        throw Error(
            ErrorKind::system, destination_,
            fmt::format("has appeared during the run, and the output's files cannot be moved into it ({})", *why));
      replacement_of(run_).carry_out(publication.replaced, last);
    }
    if (is_beside_) sync_names(storage_, parent_of(root_), durability_);
    for (const std::string& parent : made_parents_) sync_names(storage_, parent_of(parent), durability_);
  }

 private:
  [[nodiscard]] bool exists(const std::string& path) const {
    storage_.refresh(path);
    return storage_.look_up(path).has_value();
  }
  [[nodiscard]] std::string fresh_run() const { return join_path(root_, "run-" + random_token()); }
  [[nodiscard]] Replacement replacement_of(const std::string& run) const {
    return {storage_, run, destination_, durability_};
  }

  /// The staging folder lies beside a destination that does not exist, and stays there if that appears. Each run looks
  /// for the other folder once it has locked its own, so of two runs that chose differently one at least is refused.
  void lock() {
    const std::vector<std::string> roots = staging_roots_of(storage_, destination_);
    const bool is_there = exists(destination_);
    is_beside_ = !is_there || (!exists(roots.front()) && exists(roots.back()));
    root_ = is_beside_ ? roots.back() : roots.front();
    for (std::string parent = parent_of(root_); !parent.empty() && !storage_.look_up(parent);
         parent = parent_of(parent))
      made_parents_.push_back(parent);
    lock_ = lock_or_refuse(storage_, root_, destination_);
    if (is_beside_ && is_there && try_to_move_into(destination_)) {
      is_beside_ = false;
      lock_ = lock_or_refuse(storage_, root_ = roots.front(), destination_);
    }
    const std::string& other = is_beside_ ? roots.front() : roots.back();
    if (exists(other)) remove_from_disk(storage_, other);
  }

  /// Returns why an empty file cannot be renamed from the staging folder into `target`, if that is so.
  std::optional<std::string> try_to_move_into(const std::string& target) {
    const std::string from = join_path(root_, "probe");
    const std::string to = join_path(target, fmt::format(".probe-{}{}", random_token(), staging_suffix));
    storage_.put(from, "", Durability::unsynced);
    try {
      storage_.disk().rename(from, to);
    } catch (const Error& error) {
      storage_.remove(from);
      return error.problem().substr(error.problem().rfind(": ") + 2);
    }
    storage_.remove(to);
    return std::nullopt;
  }

  void remove_run(const std::string& run) { remove_run_folder(storage_, run, durability_); }

  /// A mount that caches its listings may not show what other nodes have written, and only what it shows would move.
  void check_all_are_seen(const JournalHead& head) const {
    if (storage_.disk().mount_of(root_).kind != Mount::Kind::other) return;
    const std::vector<std::string> seen = files_under(storage_, folder());
    for (const JournalHead::File& file : head.files) {
      const std::string path = join_path(folder(), file.name);
      if (std::ranges::binary_search(seen, file.name) &&
          storage_.look_up(path).value_or(FolderEntry()).size == file.size)
        continue;
      throw Error(ErrorKind::system, path,
                  "has been written, but this node's mount does not show all of it; use one node, or the bucket's URL");
    }
  }

  /// False if the files have to move one by one after all.
  bool rename_folder(const std::vector<Pointer>& pointers) {
    if (storage_.disk().mount_of(root_).kind == Mount::Kind::other || exists(destination_)) return false;
    for (const Pointer& pointer : pointers) {
      const std::string path = join_path(folder(), pointer.name);
      storage_.remove(path);
      storage_.make_folder(parent_of(path));
      if (pointer.is_link) {
        storage_.disk().make_link(path, pointer.target);
      } else {
        storage_.put(path, pointer.target, durability_);
      }
    }
    sync_names_under(storage_, folder(), durability_);
    // NFS can report a failure for a rename that it has made, if the answer was lost.
    if (attempt([&] { storage_.disk().rename(folder(), destination_); }) || !exists(folder())) {
      if (!exists(destination_)) throw Error(ErrorKind::system, folder(), "has disappeared during the run");
      storage_.remove(journal_folder());
      return true;
    }
    for (const Pointer& pointer : pointers) storage_.remove(join_path(folder(), pointer.name));
    return false;
  }

  Storage& storage_;
  std::string destination_;
  Durability durability_;
  bool is_beside_ = false;
  std::string root_;
  std::string run_;
  std::vector<std::string> made_parents_;  ///< Innermost first.
  std::unique_ptr<Lock> lock_;
  bool is_kept_ = false;
};

}  // namespace

std::unique_ptr<Staging> stage_on_disk(Storage& storage, const std::string& destination, Durability durability) {
  return std::make_unique<DiskStaging>(storage, destination, durability);
}

void remove_from_disk(Storage& storage, const std::string& root) {
  const std::string destination = destination_of_root(storage, root);
  const std::unique_ptr<Lock> lock = lock_or_refuse(storage, root, destination);
  remove_scraps(storage, root);
  for (const std::string& run : run_folders_in(storage, root)) {
    Replacement(storage, run, destination, Durability::synced).settle();
    remove_run_folder(storage, run, Durability::synced);
  }
}

bool is_half_published(Storage& storage, const std::string& destination) {
  if (!storage.traits(destination).can_rename) return false;
  for (const std::string& root : staging_roots_of(storage, destination)) {
    storage.refresh(root);
    for (const std::string& run : run_folders_in(storage, root)) {
      if (Replacement(storage, run, destination, Durability::synced).is_under_way()) return true;
    }
  }
  return false;
}

}  // namespace reshard
