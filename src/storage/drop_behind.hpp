/// Keeps a file that is read once from filling the page cache, where it would push a training job's data out.
/// A file that was in the cache before stays there, since somebody else is using it.
#pragma once

#include <mutex>

#include "base/arithmetic.hpp"

namespace reshard {

/// All that it does is advice, so it never fails. It must not outlive the descriptor.
class DropBehind {
 public:
  explicit DropBehind(int descriptor) : descriptor_(descriptor) {}
  DropBehind(const DropBehind&) = delete;
  DropBehind& operator=(const DropBehind&) = delete;
  ~DropBehind();

  /// Called before each read, from any thread.
  void will_read(Range range);

 private:
  int descriptor_;
  std::mutex mutex_;
  enum class Found : std::uint8_t { nothing_yet, cached, cold } found_ = Found::nothing_yet;
  Range behind_;  ///< Spans the reads since the last drop.
};

}  // namespace reshard
