#include "run/executor.hpp"

#include <algorithm>
#include <array>

#include "base/checksums.hpp"
#include "run/exchange_rounds.hpp"

namespace reshard {
namespace {

/// A block, its packed form (twice as large under a cast from float32 to 16 bits), and a window for strided reads.
constexpr int64_t bytes_per_thread = 4 * block_bytes;
constexpr int64_t gap_task_bytes = 16 * mib;

/// Records with the CRC of what has been read of them, and the ranges that are still unread.
struct Audit {
  struct Gap {
    size_t sum;
    Range range;
    uint32_t crc = 0;
  };

  /// Readings may overlap, since two views can share bytes. Each byte counts once.
  Audit(const std::vector<Reading>& sorted, const Catalog& catalog) {
    for (size_t next = 0; next < sorted.size();) {
      const RecordId record = sorted[next].record;
      const int64_t length = catalog.records[record].length;
      sums.push_back({record, 0});
      int64_t position = 0;
      for (; next < sorted.size() && sorted[next].record == record; ++next) {
        const Range range = sorted[next].range;
        if (range.empty() || range.begin < position) continue;
        add_gap({position, range.begin});
        sums.back().found_crc ^= crc32_share(sorted[next].crc, length - range.end);
        position = range.end;
      }
      add_gap({position, length});
    }
  }

  void add_gap(Range range) {
    for (int64_t at = range.begin; at < range.end; at += gap_task_bytes) {
      gaps.push_back({sums.size() - 1, range.within({at, at + gap_task_bytes})});
    }
    gap_bytes += range.size();
  }

  std::vector<BadRecord> sums;
  std::vector<Gap> gaps;
  int64_t gap_bytes = 0;
};

}  // namespace

Executor::Executor(Inputs& inputs, const Routing& routing, int64_t memory_bytes, ProgressReport report)
    : inputs_(inputs), routing_(routing), memory_bytes_(memory_bytes), report_(std::move(report)) {
  const int64_t for_threads = routing.needs_exchange() ? memory_bytes / 2 : memory_bytes;
  const int64_t threads = std::clamp<int64_t>(for_threads / bytes_per_thread, 1, inputs.threads);
  // What the exchange does not need serves to read ahead for transposes, and is otherwise never touched.
  const int64_t ahead_bytes =
      routing.needs_exchange() ? 0 : std::clamp<int64_t>(memory_bytes / threads - bytes_per_thread, 0, 256 * mib);
  for (int64_t i = 0; i < threads; ++i) workers_.emplace_back(inputs.files, inputs.catalog, ahead_bytes);
}

void Executor::run(Job& job) {
  if (routing_.needs_exchange()) {
    const int64_t spare_bytes = memory_bytes_ - std::ssize(workers_) * bytes_per_thread;
    bytes_sent_ += run_in_exchange_rounds(job, inputs_.group, routing_, workers_, spare_bytes, report_);
    return;
  }
  run_alone(job.task_count(), job.total_bytes(), [&](size_t index, Worker& worker) {
    const Task task = job.expand(index);
    char* bytes = worker.block.at_least(task.size_bytes);
    job.finish(index, {bytes, static_cast<size_t>(task.size_bytes)}, worker.fill(task.transfers, bytes));
    return task.size_bytes;
  });
}

void Executor::run_alone(size_t count, int64_t total_bytes, const std::function<int64_t(size_t, Worker&)>& body) {
  std::atomic<int64_t> done_bytes = 0;
  ParallelLoop loop(count, static_cast<int>(workers_.size()),
                    [&](size_t index, int thread) { done_bytes += body(index, workers_[thread]); });
  for (int64_t ranks_at_work = 1; ranks_at_work != 0;) {
    const bool finished = loop.wait_for(std::chrono::milliseconds(200));
    std::array<int64_t, 2> totals{finished ? 0 : 1, done_bytes};
    inputs_.group.sum(totals);
    ranks_at_work = totals[0];
    if (report_ && total_bytes != 0) report_(totals[1], total_bytes);
  }
}

std::vector<Reading> Executor::readings_to_check(Scope scope) {
  Group& group = inputs_.group;
  std::vector<std::vector<Reading>> by_checker(group.size());
  for (Worker& worker : workers_) {
    for (const Reading& reading : worker.reader.ledger().take()) {
      by_checker[routing_.checker_of(reading.record)].push_back(reading);
    }
  }
  std::vector<std::string> messages;
  for (auto& readings : by_checker) messages.push_back(pack(std::exchange(readings, {})));
  Ledger mine;
  for (const std::string& message : group.all_to_all(std::move(messages))) {
    for (const Reading& reading : unpack<std::vector<Reading>>(message)) mine.add(reading);
  }
  for (RecordId record = 0; scope == Scope::all && record < inputs_.catalog.records.size(); ++record) {
    if (inputs_.catalog.records[record].crc != 0 && routing_.checker_of(record) == group.rank()) mine.add({record});
  }
  return mine.take();
}

std::vector<BadRecord> Executor::check_records(Scope scope) {
  const Catalog& catalog = inputs_.catalog;
  Audit audit(readings_to_check(scope), catalog);
  inputs_.group.sum({&audit.gap_bytes, 1});
  // After a job the gaps are a little padding, not worth a progress line of their own.
  run_alone(audit.gaps.size(), scope == Scope::all ? audit.gap_bytes : 0, [&](size_t index, Worker& worker) {
    Audit::Gap& gap = audit.gaps[index];
    gap.crc = worker.reader.crc_of(audit.sums[gap.sum].record, gap.range);
    return gap.range.size();
  });
  for (const Audit::Gap& gap : audit.gaps) {
    BadRecord& sum = audit.sums[gap.sum];
    sum.found_crc ^= crc32_share(gap.crc, catalog.records[sum.record].length - gap.range.end);
  }
  std::erase_if(audit.sums, [&](const BadRecord& sum) { return sum.found_crc == catalog.records[sum.record].crc; });
  std::vector<BadRecord> bad;
  for (const auto& found : gather(inputs_.group, audit.sums)) bad.insert(bad.end(), found.begin(), found.end());
  std::ranges::sort(bad, {}, &BadRecord::record);
  return bad;
}

}  // namespace reshard
