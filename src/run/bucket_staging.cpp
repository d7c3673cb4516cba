/// In a bucket, files grow as unfinished uploads to their final keys, and are published by completing those. The
/// staging folder holds only the lease and the journal, whose head names the uploads before any is begun.
#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "base/parallel.hpp"
#include "run/journal.hpp"
#include "run/small_objects.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

std::string journal_folder_of(const std::string& destination) {
  return join_path(join_path(destination, staging_suffix), "journal");
}

std::vector<std::string> objects_of(Storage& storage, const std::string& destination, const JournalHead& head,
                                    int threads) {
  std::map<std::string, std::set<std::string>> present;
  for (const JournalHead::File& file : head.files) present[parent_of(file.name)];
  std::vector<std::string> folders;
  for (const auto& entry : present) folders.push_back(entry.first);
  parallel_for(folders.size(), threads, [&](size_t i, int /*thread*/) {
    for (const FolderEntry& entry : storage.list(join_path(destination, folders[i])))
      present.at(folders[i]).insert(entry.name);
  });
  std::vector<std::string> names(head.files.size());
  parallel_for(names.size(), threads, [&](size_t i, int /*thread*/) {
    const std::string& name = head.files[i].name;
    if (present.at(parent_of(name)).contains(base_name(name)) &&
        storage.uploads().mark_of(join_path(destination, name)) == head.mark)
      names[i] = name;
  });
  std::erase(names, "");
  return names;
}

class BucketStaging final : public Staging {
 public:
  BucketStaging(Storage& storage, std::string destination, int threads)
      : storage_(storage),
        bucket_(storage.uploads()),
        destination_(std::move(destination)),
        threads_(threads),
        lock_(lock_or_refuse(storage, join_path(destination_, staging_suffix), destination_)) {}
  BucketStaging(const BucketStaging&) = delete;
  BucketStaging& operator=(const BucketStaging&) = delete;

  ~BucketStaging() override {
    if (!is_settled_) attempt([&] { discard(); });
  }

  [[nodiscard]] std::string folder() const override { return destination_; }
  [[nodiscard]] std::string journal_folder() const override { return journal_folder_of(destination_); }
  void keep() override { is_settled_ = true; }
  void check_not_lost() const override {
    if (lock_->was_lost()) throw taken_over(destination_);
  }
  void check_abilities(bool /*needs_links*/) override {}

  /// A bucket's lifecycle rules may have aborted the uploads.
  bool can_resume(const JournalHead& head, const std::vector<bool>& /*is_begun*/) override {
    std::atomic<bool> all_are_there = true;
    for_each_file(head, [&](const JournalHead::File& file, const Upload& upload) {
      if (!file.upload.empty() && !bucket_.has_upload(upload) && bucket_.mark_of(upload.path) != head.mark)
        all_are_there = false;
    });
    return all_are_there;
  }

  /// Objects that make up a whole checkpoint stay, unless this run has just completed them and found them wanting.
  void discard() override {
    if (!lock_->is_held()) throw taken_over(destination_);
    if (const std::optional<JournalHead> head = read_journal_head(storage_, journal_folder())) {
      const std::vector<std::string> completed = objects_of(storage_, destination_, *head, threads_);
      if (completed.size() < head->files.size() || is_unchecked_) {
        for (const std::string& name : completed) storage_.remove(join_path(destination_, name));
      }
      // The head lacks the ids if its run died while it was beginning them.
      for_each_file(*head, [&](const JournalHead::File& /*file*/, const Upload& upload) {
        if (upload.id.empty() && head->is_ready) return;
        for (const std::string& id : upload.id.empty() ? bucket_.uploads_to(upload.path) : std::vector{upload.id})
          bucket_.abort_upload({upload.path, id});
      });
    }
    storage_.remove(journal_folder());
  }

  void finish_files(const JournalHead& head, const Publication& publication, Notes& /*notes*/) override {
    check_lock_before_showing();
    complete_files(head, publication, false);
  }

  void finish_markers(const JournalHead& head, const Publication& publication) override {
    check_lock_before_showing();
    complete_files(head, publication, true);
  }

  void publish(const Publication& publication) override {
    is_unchecked_ = false;
    for (const auto& [name, text] : publication.last) {
      const std::string path = join_path(destination_, name);
      if (bucket_.put_new(path, text, "") || read_if_there(storage_, path) == text) continue;
      is_unchecked_ = true;
      throw written_by_another(path);
    }
    is_settled_ = true;
    attempt([&] { storage_.remove(journal_folder()); });
  }

 private:
  void for_each_file(const JournalHead& head,
                     const std::function<void(const JournalHead::File&, const Upload&)>& work) {
    parallel_for(head.files.size(), threads_, [&](size_t i, int /*thread*/) {
      work(head.files[i], {join_path(destination_, head.files[i].name), head.files[i].upload});
    });
  }

  void check_lock_before_showing() {
    is_unchecked_ = true;
    if (!lock_->is_held()) throw taken_over(destination_);
  }

  /// Small objects are written by the ranks that hold them, and an empty one is held by none.
  void complete_files(const JournalHead& head, const Publication& publication, bool wants_markers) {
    const std::set<std::string> markers(publication.markers.begin(), publication.markers.end());
    for_each_file(head, [&](const JournalHead::File& file, const Upload& upload) {
      if (markers.contains(file.name) != wants_markers) return;
      if (!upload.id.empty()) return complete(upload, publication.receipts[&file - head.files.data()], head.mark);
      if (file.size == 0) write_small_object(storage_, upload.path, "", head.mark);
    });
  }

  void complete(const Upload& upload, std::vector<std::string> receipts, const std::string& mark) {
    if (receipts.empty()) {  // An empty file that version 0.1 began is one empty part.
      if (bucket_.mark_of(upload.path) == mark) return;
      receipts.push_back(bucket_.put_part(upload, 0, ""));
    }
    // It may be complete already, by an earlier run or by a request whose answer was lost.
    if (bucket_.complete_upload(upload, receipts) || bucket_.mark_of(upload.path) == mark) return;
    if (storage_.look_up(upload.path)) throw written_by_another(upload.path);
    throw upload_was_aborted(upload.path);
  }

  Storage& storage_;
  Uploads& bucket_;
  std::string destination_;
  int threads_;
  std::unique_ptr<Lock> lock_;
  bool is_settled_ = false;
  bool is_unchecked_ = false;
};

}  // namespace

std::unique_ptr<Staging> stage_in_bucket(Storage& storage, const std::string& destination, int threads) {
  return std::make_unique<BucketStaging>(storage, destination, threads);
}

std::vector<std::string> files_of_unfinished_run(Storage& storage, const std::string& destination) {
  const JournalHead head = read_journal_head(storage, journal_folder_of(destination)).value_or(JournalHead());
  std::vector<std::string> names;
  for (const JournalHead::File& file : head.files) names.push_back(file.name);
  return names;
}

std::vector<std::string> objects_of_unfinished_run(Storage& storage, const std::string& destination, int threads) {
  const std::optional<JournalHead> head = read_journal_head(storage, journal_folder_of(destination));
  return head ? objects_of(storage, destination, *head, threads) : std::vector<std::string>();
}

}  // namespace reshard
