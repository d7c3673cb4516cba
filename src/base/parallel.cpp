#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace reshard {

struct ParallelLoop::State {
  State(size_t items, size_t lanes, Body work) : count(items), body(std::move(work)), taken(lanes), running(lanes) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    stopping = true;
    threads.clear();
  }

  void work(size_t thread) {
    const size_t lanes = taken.size();
    for (size_t turn = 0; turn < lanes; ++turn) {
      const size_t lane = (thread + turn) % lanes;
      const size_t begin = count * lane / lanes;
      const size_t end = count * (lane + 1) / lanes;
      for (size_t index = begin + taken[lane]++; index < end && !stopping; index = begin + taken[lane]++) {
        body(index, static_cast<int>(thread));
      }
    }
  }

  void run(size_t thread) {
    std::exception_ptr thrown;
    try {
      work(thread);
    } catch (...) {
      thrown = std::current_exception();
      stopping = true;
    }
    const std::lock_guard lock(mutex);
    if (!failure) failure = thrown;
    --running;
    changed.notify_all();
  }

  size_t count;
  Body body;
  std::vector<std::atomic<size_t>> taken;
  std::atomic<bool> stopping = false;
  std::mutex mutex;
  std::condition_variable changed;
  size_t running;
  std::exception_ptr failure;
  std::vector<std::jthread> threads;
};

ParallelLoop::ParallelLoop(size_t count, int threads, Body body)
    : state_(std::make_unique<State>(count, std::min(count, static_cast<size_t>(threads)), std::move(body))) {
  for (size_t thread = 0; thread < state_->taken.size(); ++thread) {
    state_->threads.emplace_back([state = state_.get(), thread] { state->run(thread); });
  }
}

ParallelLoop::~ParallelLoop() = default;

bool ParallelLoop::wait_for(std::chrono::milliseconds limit) {
  std::unique_lock lock(state_->mutex);
  if (!state_->changed.wait_for(lock, limit, [&] { return state_->running == 0; })) return false;
  if (state_->failure) std::rethrow_exception(state_->failure);
  return true;
}

void ParallelLoop::wait() {
  while (!wait_for(std::chrono::hours(1))) {
  }
}

void parallel_for(size_t count, int threads, const ParallelLoop::Body& body, const std::function<void()>& tick) {
  if (threads > 1 && count > 1) {
    for (ParallelLoop loop(count, threads, body); !loop.wait_for(std::chrono::milliseconds(50));) {
      if (tick) tick();
    }
    return;
  }
  for (size_t index = 0; index < count; ++index) body(index, 0);
}

}  // namespace reshard
