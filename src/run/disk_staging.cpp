/// A new destination appears by one rename of the folder `new`. One that exists is changed file by file, in an order
/// that survives a crash at any point:
///
///   1. the markers move from `new` to `last`, and the files to be replaced move to `old`;
///   2. `old` is renamed to `replaced`, which is the point of no return;
///   3. the new files move in, those in `last` after those in `new`, and the manifest at the very end.
///
/// Whoever takes the lock next undoes step 1 or completes step 3. Nothing is deleted before one of these is done.
#include <algorithm>
#include <set>

#include "codec/manifest.hpp"
#include "run/staging.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

class DiskStaging final : public Staging {
 public:
  DiskStaging(Storage& storage, std::string destination, Durability durability)
      : storage_(storage),
        destination_(std::move(destination)),
        durability_(durability),
        destination_exists_(storage.look_up(destination_).has_value()),
        root_(staging_roots_of(destination_).at(destination_exists_ ? 0 : 1)) {
    for (std::string parent = parent_of(root_); !parent.empty() && !storage.look_up(parent); parent = parent_of(parent))
      made_parents_.push_back(parent);
    lock_ = lock_or_refuse(storage, root_, destination_);
    settle();
  }
  DiskStaging(const DiskStaging&) = delete;
  DiskStaging& operator=(const DiskStaging&) = delete;

  ~DiskStaging() override {
    attempt([&] {
      if (!lock_->is_held()) return;
      settle();
      if (is_kept_ && storage_.look_up(journal_folder())) return;
      discard();
      storage_.remove(root_);
      for (const std::string& parent : made_parents_) storage_.remove_folder_if_empty(parent);
    });
  }

  [[nodiscard]] std::string folder() const override { return inside("new"); }
  [[nodiscard]] std::string journal_folder() const override { return inside("journal"); }
  void keep() override { is_kept_ = true; }

  /// It also removes what an interrupted publication has added.
  bool can_resume(const JournalHead& head, const std::vector<bool>& is_begun) override {
    std::set<std::string> names;
    for (size_t i = 0; i < head.files.size(); ++i) {
      const JournalHead::File& file = head.files[i];
      const std::optional<FolderEntry> entry = storage_.look_up(join_path(folder(), file.name));
      if (is_begun[i] && (!entry || entry->size != file.size)) return false;
      names.insert(file.name);
    }
    for (const std::string& name : files_under(storage_, folder())) {
      if (!names.contains(name)) storage_.remove(join_path(folder(), name));
    }
    return true;
  }

  /// The journal goes first, and for good, so that it never speaks of files that are gone.
  void discard() override {
    if (storage_.look_up(journal_folder())) {
      storage_.remove(journal_folder());
      sync(root_);
    }
    storage_.remove(folder());
  }

  void finish_files(const JournalHead& /*head*/, const Publication& /*publication*/) override {}

  void publish(const Publication& publication) override {
    std::vector<std::string> last = publication.markers;
    storage_.make_folder(folder());
    for (const auto& [name, text] : publication.last) {
      storage_.make_folder(parent_of(join_path(folder(), last.emplace_back(name))));
      storage_.put(join_path(folder(), name), text, durability_);
    }
    check_still_locked(*lock_, destination_);
    destination_exists_ ? replace_files(last, publication.replaced) : rename_folder(publication.pointers);
  }

 private:
  [[nodiscard]] std::string inside(std::string_view name) const { return join_path(root_, name); }

  void rename_folder(const std::vector<Pointer>& pointers) {
    for (const Pointer& pointer : pointers) {
      const std::string path = join_path(folder(), pointer.name);
      storage_.remove(path);
      storage_.make_folder(parent_of(path));
      pointer.is_link ? storage_.disk().make_link(path, pointer.target)
                      : storage_.put(path, pointer.target, durability_);
    }
    sync_tree(folder());
    storage_.disk().rename(folder(), destination_);
    storage_.remove(journal_folder());
    sync(parent_of(destination_));
    for (const std::string& parent : made_parents_) sync(parent_of(parent));
  }

  void replace_files(const std::vector<std::string>& last, const std::vector<std::string>& replaced) {
    for (const std::string& name : last) move(folder(), inside("last"), name);
    storage_.make_folder(inside("old"));
    for (const std::string& name : replaced) move(destination_, inside("old"), name);
    sync_tree(root_);
    storage_.disk().rename(inside("old"), inside("replaced"));
    settle();
    for (const std::string& name : replaced) {
      if (!parent_of(name).empty()) storage_.remove_folder_if_empty(join_path(destination_, parent_of(name)));
    }
  }

  /// Leaves the destination with one whole checkpoint or with none.
  void settle() {
    if (storage_.look_up(inside("replaced"))) {
      sync(root_);
      for (const char* name : {"new", "last"}) move_all(inside(name), destination_);
      discard();
    } else {
      move_all(inside("old"), destination_);
      move_all(inside("last"), folder());
    }
    for (const char* name : {"last", "old", "replaced"}) storage_.remove(inside(name));
  }

  void move(const std::string& from, const std::string& to, const std::string& name) {
    storage_.make_folder(parent_of(join_path(to, name)));
    storage_.disk().rename(join_path(from, name), join_path(to, name));
  }

  void move_all(const std::string& from, const std::string& to) {
    std::vector<std::string> names = files_under(storage_, from);
    std::ranges::stable_partition(names, [](const std::string& name) { return !name.ends_with(manifest_name); });
    std::set<std::string> folders;
    for (const std::string& name : names) {
      move(from, to, name);
      for (std::string folder = name; !folder.empty();) folders.insert(folder = parent_of(folder));
    }
    for (const std::string& folder : folders) sync(join_path(to, folder));
  }

  void sync(const std::string& folder) {
    if (durability_ == Durability::synced) storage_.disk().sync_folder(folder);
  }

  void sync_tree(const std::string& folder) {
    if (durability_ == Durability::unsynced) return;
    for (const FolderEntry& entry : storage_.list(folder)) {
      const std::string path = join_path(folder, entry.name);
      if (entry.is_folder && !storage_.link_target(path)) sync_tree(path);
    }
    sync(folder);
  }

  Storage& storage_;
  std::string destination_;
  Durability durability_;
  bool destination_exists_;
  std::string root_;
  std::vector<std::string> made_parents_;  ///< Innermost first.
  std::unique_ptr<Lock> lock_;
  bool is_kept_ = false;
};

}  // namespace

std::unique_ptr<Staging> stage_on_disk(Storage& storage, const std::string& destination, Durability durability) {
  return std::make_unique<DiskStaging>(storage, destination, durability);
}

bool is_half_published(Storage& storage, const std::string& destination) {
  const std::string root = staging_roots_of(destination).front();
  return !is_url(destination) &&
         (storage.look_up(join_path(root, "old")) || storage.look_up(join_path(root, "replaced")));
}

}  // namespace reshard
