#include "run/exchange_rounds.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <numeric>

namespace reshard {
namespace {

/// Small enough that slices can still be in the last-level cache when they are placed.
constexpr int64_t most_open_blocks = 12;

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
  bool is_due = false;  ///< It is finished in this round.
  BlockChecksums checksums;
  std::vector<std::pair<const Transfer*, char*>> arrived;  ///< With their packed bytes, yet to be placed.
};

/// One of the two buffers that take turns on each side of the exchange.
struct Mailbag {
  std::span<char> bytes;
  std::vector<int64_t> sizes;

  [[nodiscard]] ExchangeBuffer content() const {
    ensure(std::reduce(sizes.begin(), sizes.end()) <= std::ssize(bytes), "a round that fits its buffer");
    return {bytes.data(), sizes};
  }
};

/// Tasks that one thread takes in their order.
using Chain = std::vector<OpenTask*>;

class Rounds {
 public:
  explicit Rounds(const RoundsSetting& setting)
      : setting_(setting),
        job_(setting.job),
        group_(setting.inputs.group),
        routing_(setting.routing),
        workers_(setting.workers),
        block_bytes_(setting.block_bytes),
        // The window once for open tasks, up to twice for arrivals, and two thirds for departures.
        window_bytes_(std::clamp(setting.memory_bytes / 4, block_bytes_, most_open_blocks * block_bytes_)),
        awaited_(group_.size()),
        asked_(group_.size()) {
    // A round may overshoot by a block in its stored form, which is four times as large under the widest cast.
    const int64_t most_sent = round_up(window_bytes_ / 3 + 5 * block_bytes_, kib);
    const int64_t most_received = round_up(window_bytes_ + 4 * block_bytes_, kib);
    char* memory = setting.channel.allocate(most_sent, most_received);
    for (const auto& [bags, size] : {std::pair(&outgoing_, most_sent), {&incoming_, most_received}}) {
      for (Mailbag& bag : *bags)
        bag = {{std::exchange(memory, memory + size), static_cast<size_t>(size)}, std::vector<int64_t>(group_.size())};
    }
  }

  void run() {
    BulkChannel& channel = setting_.channel;
    for (size_t round = 0; swap_notices(outgoing_.at(round % 2), incoming_.at(round % 2)); ++round) {
      Mailbag& incoming = incoming_.at(round % 2);
      const auto exchange = channel.start(outgoing_.at(round % 2).content(), incoming.content());
      // Within one node the exchange is at most a copy, which would only compete with the work for a processor.
      const bool overlaps = group_.ranks_on_node() != group_.size();
      if (!overlaps) {
        exchange->wait();
        sort_arrivals(incoming);
      }
      std::vector<std::vector<SliceRead>> batches = choose_reads(outgoing_.at((round + 1) % 2));
      const std::vector<Chain> ready = tasks_with_work();
      const auto work = [&](size_t i, int thread) {
        Worker& worker = workers_[thread];
        if (i >= ready.size()) return worker.reader.read(batches[i - ready.size()]);
        for (OpenTask* task : ready[i]) advance(*task, worker);
      };
      const auto threads = static_cast<int>(workers_.size());
      if (overlaps) {
        ParallelLoop loop(batches.size() + ready.size(), threads, work);
        exchange->wait();
        loop.wait();
      } else {
        parallel_for(batches.size() + ready.size(), threads, work);
      }
      close_finished_tasks();
      if (overlaps) sort_arrivals(incoming);
    }
  }

 private:
  void open_tasks(std::vector<Notice>& notices) {
    while (next_task_ < job_.task_count() && open_bytes_ + block_bytes_ <= window_bytes_) {
      Task task = job_.expand(next_task_);
      OpenTask& open = open_.emplace_back(OpenTask{.index = next_task_++, .size_bytes = task.size_bytes});
      int64_t remote_bytes = 0;
      for (Transfer& transfer : task.transfers) {
        const bool local = !routing_.travels(transfer.record, group_.rank());
        remote_bytes += local ? 0 : transfer.packed_bytes();
        (local ? open.local : open.remote).push_back(std::move(transfer));
      }
      for (const Transfer& transfer : open.remote) {
        const int reader = routing_.reader_of(transfer.record, group_.rank());
        notices[reader].requests.push_back(transfer.slice());
        awaited_[reader].emplace_back(&open, &transfer);
      }
      open.awaited = open.remote.size();
      open.window_bytes = std::max(block_bytes_, remote_bytes);
      open_bytes_ += open.window_bytes;
    }
  }

  /// Tells whether any rank still has work.
  bool swap_notices(const Mailbag& outgoing, Mailbag& incoming) {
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
    setting_.report(done_bytes);
    return at_work;
  }

  /// Takes requests from each rank in turn until the round is full, and groups them into batches for the threads.
  std::vector<std::vector<SliceRead>> choose_reads(Mailbag& outgoing) {
    std::ranges::fill(outgoing.sizes, 0);
    std::vector<size_t> taken(group_.size());
    int64_t total = 0;
    for (int idle = 0; idle < group_.size() && total < window_bytes_ / 3; turn_ = (turn_ + 1) % group_.size()) {
      const int64_t before = total;
      while (taken[turn_] < asked_[turn_].size() && total - before < block_bytes_ / 2) {
        total += asked_[turn_][taken[turn_]++].packed_bytes();
      }
      outgoing.sizes[turn_] += total - before;
      idle = total == before ? idle + 1 : 0;
    }
    setting_.traffic.sent += total;

    std::vector<std::vector<SliceRead>> batches;
    char* into = outgoing.content().bytes;
    const char* batch_start = nullptr;
    for (int rank = 0; rank < group_.size(); ++rank) {
      for (; taken[rank] > 0; --taken[rank], asked_[rank].pop_front()) {
        if (batches.empty() || into - batch_start >= block_bytes_ / 2) {
          batches.emplace_back();
          batch_start = into;
        }
        batches.back().push_back({.slice = asked_[rank].front(), .into = into, .is_for_another = true});
        into += asked_[rank].front().packed_bytes();
      }
    }
    return batches;
  }

  /// Owners answer in the order in which they were asked.
  void sort_arrivals(const Mailbag& incoming) {
    char* packed = incoming.bytes.data();
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (char* left = setting_.channel.left_at(rank)) packed = left;
      for (const char* end = packed + incoming.sizes[rank]; packed != end; awaited_[rank].pop_front()) {
        ensure(packed < end && !awaited_[rank].empty(), "answers that match the requests");
        const auto [task, transfer] = awaited_[rank].front();
        task->arrived.emplace_back(transfer, packed);
        --task->awaited;
        packed += transfer->packed_bytes();
        if (group_.nodes()[rank] == group_.nodes()[group_.rank()]) continue;
        setting_.traffic.from_other_nodes[setting_.inputs.catalog.files_of(transfer->record).front()] +=
            transfer->packed_bytes();
      }
    }
  }

  std::vector<Chain> tasks_with_work() {
    std::vector<Chain> ready;
    const OpenTask* last = nullptr;
    for (OpenTask& task : open_) {
      const OpenTask* before = std::exchange(last, &task);
      const bool follows = before != nullptr && before->index + 1 == task.index && job_.follows(task.index);
      task.is_due = task.awaited == 0 && (!follows || before->is_due);
      if (!task.is_due && task.arrived.empty()) continue;
      (task.is_due && follows ? ready.back() : ready.emplace_back()).push_back(&task);
      if (!task.is_due && task.bytes.data() == nullptr && !idle_buffers_.empty()) {
        task.bytes = std::move(idle_buffers_.back());
        idle_buffers_.pop_back();
      }
    }
    return ready;
  }

  void advance(OpenTask& task, Worker& worker) {
    // A task that is done in one go uses the thread's own buffer, which is in its cache.
    const bool one_go = task.is_due && task.bytes.data() == nullptr;
    char* bytes = (one_go ? worker.block : task.bytes).at_least(task.size_bytes);
    for (const auto& [transfer, packed] : std::exchange(task.arrived, {}))
      worker.take_in(*transfer, packed, bytes, task.checksums);
    if (!task.is_due) return;
    setting_.inputs.check_for_stop();
    worker.fill(task.local, bytes, task.checksums);
    worker.finish(job_, task.index, {bytes, static_cast<size_t>(task.size_bytes)}, std::move(task.checksums));
  }

  void close_finished_tasks() {
    for (auto task = open_.begin(); task != open_.end();) {
      if (!task->is_due) {
        ++task;
        continue;
      }
      done_bytes_ += task->size_bytes;
      open_bytes_ -= task->window_bytes;
      if (task->bytes.data() != nullptr) idle_buffers_.push_back(std::move(task->bytes));
      task = open_.erase(task);
    }
  }

  const RoundsSetting& setting_;
  Job& job_;
  Group& group_;
  const Routing& routing_;
  std::deque<Worker>& workers_;
  int64_t block_bytes_;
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
  std::array<Mailbag, 2> outgoing_;
};

}  // namespace

void run_in_exchange_rounds(const RoundsSetting& setting) { Rounds(setting).run(); }

}  // namespace reshard
