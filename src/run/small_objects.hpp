/// An upload in parts costs three requests, and a small object needs one. But that one shows the object at once, so its
/// bytes wait in the memory of the rank that made them until all the output is stored and checked.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "run/journal_codec.hpp"
#include "storage/storage.hpp"

namespace reshard {

/// Which of the files to write in one request, so that all of those together take at most `most_bytes`.
[[nodiscard]] std::vector<bool> choose_small_objects(const std::vector<JournalHead::File>& files, int64_t most_bytes);

class SmallObjects {
 public:
  SmallObjects(Storage& storage, std::string mark, int threads)
      : storage_(storage), mark_(std::move(mark)), threads_(threads) {}

  /// Any thread may call it.
  void hold(const std::string& path, std::string_view bytes);
  /// Writes those that it holds, except the ones at these paths.
  void write_all_but(const std::set<std::string>& paths);

 private:
  Storage& storage_;
  std::string mark_;
  int threads_;
  std::mutex mutex_;
  std::map<std::string, std::string> held_;
};

/// An object that is there already must bear the mark, as after an earlier run or a request whose answer was lost.
void write_small_object(Storage& storage, const std::string& path, std::string_view bytes, const std::string& mark);

[[nodiscard]] Error written_by_another(const std::string& path);

}  // namespace reshard
