/// A loop over several threads.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>

namespace reshard {

/// Runs `body(index, thread)` for each index below `count`, in the background, on at most `threads` threads.
///
/// Each thread begins on a contiguous lane of its own and helps the others when that is done. So neighbouring indices
/// run in order on one thread, which keeps reads sequential and threads off each other's files. The first exception
/// stops the loop, and so does the destructor.
class ParallelLoop {
 public:
  using Body = std::function<void(std::size_t index, int thread)>;

  ParallelLoop(std::size_t count, int threads, Body body);
  ~ParallelLoop();
  ParallelLoop(const ParallelLoop&) = delete;
  ParallelLoop& operator=(const ParallelLoop&) = delete;

  /// Tells whether the loop ended within `limit`, and throws what the body threw.
  bool wait_for(std::chrono::milliseconds limit);
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The same loop, waited for.
/// The calling thread meanwhile calls `tick` now and then, which may throw to end the loop.
void parallel_for(std::size_t count, int threads, const ParallelLoop::Body& body,
                  const std::function<void()>& tick = nullptr);

}  // namespace reshard
