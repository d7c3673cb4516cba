/// All that a run reads: its files, who can see them, and their records.
#pragma once

#include <string>

#include "comm/group.hpp"
#include "model/record.hpp"
#include "storage/input_files.hpp"

namespace reshard {

/// The sources of a run share one, so that tensors from any of them can go into one output or comparison.
struct Inputs {
  Inputs(Group& ranks, Storage& store, int thread_count, std::string scratch_folder)
      : group(ranks),
        storage(store),
        threads(thread_count),
        files(store, ranks.rank(), std::move(scratch_folder)),
        access(ranks.size()) {}

  /// Of the file that a record lies in, or is made from.
  [[nodiscard]] std::string path_of(RecordId record) const {
    const auto found = catalog.files_of(record);
    if (const StoredArchive* archive = catalog.archive_of(record); found.empty() && archive != nullptr)
      return files.path(archive->place.file);
    return files.path(found.empty() ? memory_file : found.front());
  }

  Group& group;
  Storage& storage;
  int threads;
  /// Whether some source is slow to answer. All ranks agree on it, and from then on have `threads_if_far` threads.
  bool is_far = false;
  int threads_if_far = threads;
  InputFiles files;
  FileAccess access;
  Catalog catalog;
  /// Called often, from any thread. It throws to end the run.
  std::function<void()> check_for_stop = [] {};
};

}  // namespace reshard
