/// Where an output grows, unseen, until it is published. One rank of each site holds it, and with it the lock.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/layout.hpp"
#include "run/journal_codec.hpp"
#include "storage/storage.hpp"

namespace reshard {

struct Publication {
  /// For each file of the journal's head, the receipts of its parts.
  std::vector<std::vector<std::string>> receipts;
  /// The files that tell a loader that all is there.
  std::vector<std::string> markers;
  /// Small files with their content, such as the manifest. They come after all the others.
  std::vector<std::pair<std::string, std::string>> last;
  /// Those that are part of a new destination. In one that exists they are the caller's to move.
  std::vector<Pointer> pointers;
  /// Files of the destination that have to go, with the markers first.
  std::vector<std::string> replaced;
  /// The permissions of files and folders, where they are not the default. The empty name is a new destination's.
  std::vector<std::pair<std::string, int>> modes;
};

class Staging {
 public:
  /// Unless it was told to keep them, destroying it discards all the files that were not published.
  virtual ~Staging() = default;

  /// Where the files are written under their own names. On a disk, `discard` changes both.
  [[nodiscard]] virtual std::string folder() const = 0;
  [[nodiscard]] virtual std::string journal_folder() const = 0;

  /// Whether the files that an earlier run has begun are all still there. `is_begun` is parallel to the head's.
  [[nodiscard]] virtual bool can_resume(const JournalHead& head, const std::vector<bool>& is_begun) = 0;
  /// Removes the files and the journal.
  virtual void discard() = 0;
  /// Leaves them to a later run.
  virtual void keep() = 0;
  /// Throws if another run has taken over. It costs nothing, and any thread may call it.
  virtual void check_not_lost() const = 0;
  /// Throws if the files could not be published once they are written.
  virtual void check_abilities(bool needs_links) = 0;

  /// Lets the files be read in `folder`. In a bucket that shows them to all, though not the manifest or any pointer.
  virtual void finish_files(const JournalHead& head, const Publication& publication, Notes& notes) = 0;
  /// In a bucket, `finish_files` leaves the markers for this.
  virtual void finish_markers(const JournalHead& /*head*/, const Publication& /*publication*/) {}
  virtual void publish(const Publication& publication) = 0;
};

/// Locks the destination against other runs, and mends what an interrupted one has left half published.
/// Throws a `busy` error if another run holds the lock.
[[nodiscard]] std::unique_ptr<Staging> stage_on_disk(Storage& storage, const std::string& destination,
                                                     Durability durability);
[[nodiscard]] std::unique_ptr<Staging> stage_in_bucket(Storage& storage, const std::string& destination, int threads);

/// The staging folders that a destination may have: inside it and, on a disk, beside it.
[[nodiscard]] std::vector<std::string> staging_roots_of(Storage& storage, const std::string& destination);
/// The reverse.
[[nodiscard]] std::string destination_of_root(Storage& storage, const std::string& root);
/// The folders in a staging folder on a disk that have, or had, a run's `new` and `journal`.
[[nodiscard]] std::vector<std::string> run_folders_in(Storage& storage, const std::string& root);

/// Removes a staging folder, once it has undone or completed any replacement. Throws a `busy` error if a run holds it.
void remove_from_disk(Storage& storage, const std::string& root);
/// Whether an interrupted run has left a destination on a disk between two checkpoints.
[[nodiscard]] bool is_half_published(Storage& storage, const std::string& destination);
/// The objects that an interrupted run has completed in a bucket, by their names.
[[nodiscard]] std::vector<std::string> objects_of_unfinished_run(Storage& storage, const std::string& destination,
                                                                 int threads);

/// All the files that a run is writing, or has been, into a folder of a bucket. Empty if there is no such run.
[[nodiscard]] std::vector<std::string> files_of_unfinished_run(Storage& storage, const std::string& destination);

[[nodiscard]] std::unique_ptr<Lock> lock_or_refuse(Storage& storage, const std::string& root,
                                                   const std::string& destination);
[[nodiscard]] Error taken_over(const std::string& destination);

}  // namespace reshard
