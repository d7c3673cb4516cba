/// The rows of the source that a rank has read last. Its threads cut the columns of several files out of them.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "base/buffer.hpp"
#include "model/record.hpp"

namespace reshard {

class SharedRows {
 public:
  /// `band_bytes` of the source lie across one block at most. They are read in parts of up to `part_bytes`.
  SharedRows(int64_t capacity_bytes, int64_t band_bytes, int64_t part_bytes);

  using Load = std::function<void(Range, char* into)>;
  using Use = std::function<void(Range, const char* bytes)>;
  /// Calls `use` for parts that together make up `range`, in any order, and first `load` for those that no thread has
  /// read. Threads that want the same range thus read different parts of it at the same time.
  void visit(RecordId record, Range range, const Load& load, const Use& use);

  [[nodiscard]] int64_t band_bytes() const { return band_bytes_; }

 private:
  struct Part {
    RecordId record;
    Range range;
    int64_t place;  ///< In the ring.
    int users = 1;
    bool is_ready = false;
  };

  /// Serves the start of `range`, and returns where that ends. If it `may_wait` for another thread, it always succeeds.
  std::pair<int64_t, bool> serve(RecordId record, Range range, bool may_wait, const Load& load, const Use& use);
  /// Forgets the oldest parts until there is room, unless one of them is in use.
  [[nodiscard]] std::optional<int64_t> find_room(int64_t bytes);

  int64_t capacity_bytes_;
  int64_t band_bytes_;
  int64_t part_bytes_;
  Buffer ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Part> parts_;                                ///< The oldest first.
  std::map<std::pair<RecordId, int64_t>, Part*> by_end_;  ///< They do not overlap. One whose read failed is not here.
};

}  // namespace reshard
