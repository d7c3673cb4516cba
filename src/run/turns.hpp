/// Hands out the numbers of tasks in their order, and keeps threads from running far ahead of one that is slow.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>

namespace reshard {

class Turns {
 public:
  explicit Turns(size_t most_ahead) : most_ahead_(most_ahead) {}

  /// The next number, which counts as under way until the result is let go.
  [[nodiscard]] std::shared_ptr<const size_t> take() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return under_way_.empty() || next_ - *under_way_.begin() <= most_ahead_; });
    const size_t* number = &*under_way_.insert(next_++).first;
    lock.unlock();
    return {number, [this](const size_t* ended) {
              const std::lock_guard relock(mutex_);
              under_way_.erase(under_way_.find(*ended));
              ended_.notify_all();
            }};
  }

 private:
  size_t most_ahead_;
  size_t next_ = 0;
  std::set<size_t> under_way_;
  std::mutex mutex_;
  std::condition_variable ended_;
};

}  // namespace reshard
