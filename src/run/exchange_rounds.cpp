#include "run/exchange_rounds.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <numeric>

#include "run/place.hpp"

namespace reshard {
namespace {

/// Small enough that slices can still be in the last-level cache when they are placed.
constexpr int64_t largest_window_bytes = 12 * mib;

/// What each rank tells each other at the start of a round.
struct Notice {
  std::vector<Slice> requests;
  int64_t ready_bytes = 0;  ///< Of earlier requests, which come in this round's exchange.
  int64_t done_bytes = 0;
  bool at_work = false;

  auto fields() { return std::tie(requests, ready_bytes, done_bytes, at_work); }
};

struct OpenTask {
  size_t index = 0;
  int64_t size_bytes = 0;
  int64_t window_bytes = 0;
  Buffer bytes;
  std::vector<Transfer> local;
  std::vector<Transfer> remote;
  size_t awaited = 0;
  std::vector<std::pair<const Transfer*, char*>> arrived;  ///< With their packed bytes, yet to be placed.
};

/// One of the two buffers that take turns on each side of the exchange.
struct Mailbag {
  Buffer bytes;
  std::vector<int64_t> sizes;

  ExchangeBuffer open() { return {bytes.at_least(std::reduce(sizes.begin(), sizes.end())), sizes}; }
};

class Rounds {
 public:
  Rounds(Job& job, Group& group, const Routing& routing, std::deque<Worker>& workers, int64_t memory_bytes)
      : job_(job),
        group_(group),
        routing_(routing),
        workers_(workers),
        // The window once for open tasks, up to twice for arrivals, and two thirds for departures.
        window_bytes_(std::clamp(memory_bytes / 4, block_bytes, largest_window_bytes)),
        awaited_(group.size()),
        asked_(group.size()) {
    for (auto* bags : {&outgoing_, &incoming_}) {
      for (Mailbag& bag : *bags) bag.sizes.resize(group.size());
    }
  }

  int64_t run(const ProgressReport& report) {
    for (size_t round = 0; swap_notices(outgoing_.at(round % 2), incoming_.at(round % 2), report); ++round) {
      Mailbag& incoming = incoming_.at(round % 2);
      const auto exchange = group_.start_exchange(outgoing_.at(round % 2).open(), incoming.open());
      std::vector<std::vector<SliceRead>> batches = choose_reads(outgoing_.at((round + 1) % 2));
      const std::vector<OpenTask*> ready = tasks_with_work();
      ParallelLoop loop(batches.size() + ready.size(), static_cast<int>(workers_.size()), [&](size_t i, int thread) {
        Worker& worker = workers_[thread];
        i < ready.size() ? advance(*ready[i], worker) : worker.reader.read(batches[i - ready.size()]);
      });
      exchange->wait();
      loop.wait();
      close_finished_tasks();
      sort_arrivals(incoming);
    }
    return sent_bytes_;
  }

 private:
  void open_tasks(std::vector<Notice>& notices) {
    while (next_task_ < job_.task_count() && open_bytes_ + block_bytes <= window_bytes_) {
      Task task = job_.expand(next_task_);
      OpenTask& open = open_.emplace_back(OpenTask{.index = next_task_++, .size_bytes = task.size_bytes});
      int64_t remote_bytes = 0;
      for (Transfer& transfer : task.transfers) {
        const bool local = routing_.reader_of(transfer.record, group_.rank()) == group_.rank();
        remote_bytes += local ? 0 : transfer.packed_bytes();
        (local ? open.local : open.remote).push_back(std::move(transfer));
      }
      for (const Transfer& transfer : open.remote) {
        const int reader = routing_.reader_of(transfer.record, group_.rank());
        notices[reader].requests.push_back(transfer.slice());
        awaited_[reader].emplace_back(&open, &transfer);
      }
      open.awaited = open.remote.size();
      open.window_bytes = std::max(block_bytes, remote_bytes);
      open_bytes_ += open.window_bytes;
    }
  }

  /// Tells whether any rank still has work.
  bool swap_notices(const Mailbag& outgoing, Mailbag& incoming, const ProgressReport& report) {
    std::vector<Notice> notices(group_.size(), {.done_bytes = done_bytes_});
    open_tasks(notices);
    std::vector<std::string> messages;
    for (int rank = 0; rank < group_.size(); ++rank) {
      notices[rank].ready_bytes = outgoing.sizes[rank];
      notices[rank].at_work = !open_.empty();
      messages.push_back(pack(notices[rank]));
    }
    messages = group_.all_to_all(std::move(messages));
    bool at_work = false;
    int64_t done_bytes = 0;
    for (int rank = 0; rank < group_.size(); ++rank) {
      auto notice = unpack<Notice>(messages[rank]);
      std::ranges::move(notice.requests, std::back_inserter(asked_[rank]));
      incoming.sizes[rank] = notice.ready_bytes;
      done_bytes += notice.done_bytes;
      at_work = at_work || notice.at_work;
    }
    if (report) report(done_bytes, job_.total_bytes());
    return at_work;
  }

  /// Takes requests from each rank in turn until the round is full, and groups them into batches for the threads.
  std::vector<std::vector<SliceRead>> choose_reads(Mailbag& outgoing) {
    std::ranges::fill(outgoing.sizes, 0);
    std::vector<size_t> taken(group_.size());
    int64_t total = 0;
    for (int idle = 0; idle < group_.size() && total < window_bytes_ / 3; turn_ = (turn_ + 1) % group_.size()) {
      const int64_t before = total;
      while (taken[turn_] < asked_[turn_].size() && total - before < block_bytes / 2) {
        total += asked_[turn_][taken[turn_]++].packed_bytes();
      }
      outgoing.sizes[turn_] += total - before;
      idle = total == before ? idle + 1 : 0;
    }
    sent_bytes_ += total;

    std::vector<std::vector<SliceRead>> batches;
    char* into = outgoing.open().bytes;
    const char* batch_start = nullptr;
    for (int rank = 0; rank < group_.size(); ++rank) {
      for (; taken[rank] > 0; --taken[rank], asked_[rank].pop_front()) {
        if (batches.empty() || into - batch_start >= block_bytes / 2) {
          batches.emplace_back();
          batch_start = into;
        }
        batches.back().push_back({asked_[rank].front(), into});
        into += asked_[rank].front().packed_bytes();
      }
    }
    return batches;
  }

  /// Owners answer in the order in which they were asked.
  void sort_arrivals(const Mailbag& incoming) {
    char* packed = incoming.bytes.data();
    for (int rank = 0; rank < group_.size(); ++rank) {
      for (const char* end = packed + incoming.sizes[rank]; packed != end; awaited_[rank].pop_front()) {
        ensure(packed < end && !awaited_[rank].empty(), "answers that match the requests");
        const auto [task, transfer] = awaited_[rank].front();
        task->arrived.emplace_back(transfer, packed);
        --task->awaited;
        packed += transfer->packed_bytes();
      }
    }
  }

  std::vector<OpenTask*> tasks_with_work() {
    std::vector<OpenTask*> ready;
    for (OpenTask& task : open_) {
      if (task.awaited != 0 && task.arrived.empty()) continue;
      ready.push_back(&task);
      if (task.awaited != 0 && task.bytes.data() == nullptr && !idle_buffers_.empty()) {
        task.bytes = std::move(idle_buffers_.back());
        idle_buffers_.pop_back();
      }
    }
    return ready;
  }

  void advance(OpenTask& task, Worker& worker) {
    // A task that is done in one go uses the thread's own buffer, which is in its cache.
    const bool one_go = task.awaited == 0 && task.bytes.data() == nullptr;
    char* bytes = (one_go ? worker.block : task.bytes).at_least(task.size_bytes);
    for (const auto& [transfer, packed] : std::exchange(task.arrived, {}))
      place(*transfer, packed, bytes, worker.spare);
    if (task.awaited != 0) return;
    job_.finish(task.index, {bytes, static_cast<size_t>(task.size_bytes)}, worker.fill(task.local, bytes));
  }

  void close_finished_tasks() {
    for (auto task = open_.begin(); task != open_.end();) {
      if (task->awaited != 0) {
        ++task;
        continue;
      }
      done_bytes_ += task->size_bytes;
      open_bytes_ -= task->window_bytes;
      if (task->bytes.data() != nullptr) idle_buffers_.push_back(std::move(task->bytes));
      task = open_.erase(task);
    }
  }

  Job& job_;
  Group& group_;
  const Routing& routing_;
  std::deque<Worker>& workers_;
  int64_t window_bytes_;

  size_t next_task_ = 0;
  std::list<OpenTask> open_;
  int64_t open_bytes_ = 0;
  int64_t done_bytes_ = 0;
  std::vector<Buffer> idle_buffers_;
  std::vector<std::deque<std::pair<OpenTask*, const Transfer*>>> awaited_;  ///< From each owner, oldest first.
  std::array<Mailbag, 2> incoming_;

  std::vector<std::deque<Slice>> asked_;  ///< By each rank, oldest first.
  int turn_ = 0;
  int64_t sent_bytes_ = 0;
  std::array<Mailbag, 2> outgoing_;
};

}  // namespace

int64_t run_in_exchange_rounds(Job& job, Group& group, const Routing& routing, std::deque<Worker>& workers,
                               int64_t memory_bytes, const ProgressReport& report) {
  return Rounds(job, group, routing, workers, memory_bytes).run(report);
}

}  // namespace reshard
