#include "run/executor.hpp"

#include <algorithm>
#include <array>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "run/exchange_rounds.hpp"
#include "run/turns.hpp"

namespace reshard {
namespace {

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
        if (range.empty() || range.end - position <= position - range.begin) continue;
        // The CRC of an overlap is in the sum twice, which cancels, so those bytes are wanted once more.
        add_gap({std::min(position, range.begin), std::max(position, range.begin)});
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

/// A block, its packed form (twice as large under a cast from float32 to 16 bits), and a window for strided reads.
int64_t bytes_per_thread(const ExecutorOptions& options) {
  if (options.handling == Handling::whole_files) return options.block_bytes + mib;
  return (options.handling == Handling::rows ? 1 : 3) * options.block_bytes +
         (options.reads_buckets ? bucket_grain.window_bytes : mib);
}

}  // namespace

Executor::Executor(Inputs& inputs, const Routing& routing, std::unique_ptr<BulkChannel> channel,
                   ExecutorOptions options)
    : inputs_(inputs), routing_(routing), channel_(std::move(channel)), options_(std::move(options)) {
  const int64_t each = bytes_per_thread(options_);
  const int64_t least = routing.needs_exchange() ? each + 4 * options_.block_bytes : each;
  if (options_.memory_bytes < least) {
    throw usage_error("parts of {} need --memory {}M or more, found {}", format_size(options_.block_bytes),
                      divide_up(least, mib), format_size(options_.memory_bytes));
  }
  const int64_t for_threads = routing.needs_exchange() ? options_.memory_bytes / 2 : options_.memory_bytes;
  int64_t threads = std::clamp<int64_t>(for_threads / each, 1, inputs.threads);
  ReadGrain grain = options_.reads_buckets ? bucket_grain : ReadGrain();
  // The shared rows are those of the newest blocks, and what each thread is still reading for an older one.
  const int64_t band = options_.band_bytes;
  const int64_t beside_rows = options_.memory_bytes - band * 3 / 2;
  int64_t rows_bytes = 0;
  if (band != 0 && !routing.needs_exchange() && beside_rows >= each) {
    threads = std::clamp<int64_t>(beside_rows / (each + grain.window_bytes), 1, threads);
    rows_bytes = std::min(options_.memory_bytes - threads * each, 2 * (band + threads * options_.block_bytes));
    shared_rows_.emplace(rows_bytes, band, grain.window_bytes);
    most_ahead_ = static_cast<size_t>((rows_bytes - band) / options_.block_bytes);
  }
  spare_bytes_ = options_.memory_bytes - threads * each - rows_bytes;
  // What the exchange does not need serves to read ahead for transposes, and is otherwise never touched.
  if (!routing.needs_exchange()) grain.ahead_bytes = std::min(spare_bytes_ / threads, 256 * mib);
  for (int64_t i = 0; i < threads; ++i)
    workers_.emplace_back(inputs.files, inputs.catalog, grain, shared_rows_ ? &*shared_rows_ : nullptr);
}

void Executor::run(Job& job) {
  int64_t total_bytes = job.bytes();
  inputs_.group.sum({&total_bytes, 1});
  if (total_bytes == 0) return;
  if (routing_.needs_exchange()) {
    const auto report = [&](int64_t done_bytes) {
      if (options_.progress) options_.progress(done_bytes, total_bytes);
    };
    run_in_exchange_rounds(
        {job, inputs_, routing_, *channel_, workers_, spare_bytes_, options_.block_bytes, report, traffic_});
    return;
  }
  Turns turns(most_ahead_);
  const auto is_chained = [&](size_t index) { return job.follows(index) || job.continues(index); };
  // One thread takes a task together with all that follow it. Those then cost the loop nothing.
  run_alone(job.task_count(), total_bytes, [&](size_t index, Worker& worker, std::atomic<int64_t>& done_bytes) {
    std::shared_ptr<const size_t> turn = index < job.tasks_side_by_side() ? turns.take() : nullptr;
    if (turn) index = *turn;
    if (is_chained(index)) return;
    do {
      inputs_.check_for_stop();
      const Task task = job.expand(index);
      char* bytes = worker.block.at_least(task.size_bytes);
      BlockChecksums checksums;
      worker.fill(task.transfers, bytes, checksums);
      turn.reset();
      worker.finish(job, index, {bytes, static_cast<size_t>(task.size_bytes)}, std::move(checksums));
      done_bytes += task.size_bytes;
      ++index;
    } while (index < job.task_count() && is_chained(index));
  });
}

std::vector<Overflow> Executor::overflows() const {
  std::vector<Overflow> mine;
  for (const Worker& worker : workers_) mine.insert(mine.end(), worker.overflows.begin(), worker.overflows.end());
  std::vector<Overflow> all;
  for (const std::vector<Overflow>& of_rank : gather(inputs_.group, mine))
    all.insert(all.end(), of_rank.begin(), of_rank.end());
  return all;
}

void Executor::add_readings(std::span<const Reading> readings) {
  for (const Reading& reading : readings) workers_.front().reading_log.add(reading);
}

void Executor::run_alone(size_t count, int64_t total_bytes, const Body& body) {
  std::atomic<int64_t> done_bytes = 0;
  ParallelLoop loop(count, static_cast<int>(workers_.size()),
                    [&](size_t index, int thread) { body(index, workers_[thread], done_bytes); });
  for (int64_t ranks_at_work = 1; ranks_at_work != 0;) {
    const bool finished = loop.wait_for(std::chrono::milliseconds(200));
    std::array<int64_t, 2> totals{finished ? 0 : 1, done_bytes};
    inputs_.group.sum(totals);
    ranks_at_work = totals[0];
    if (options_.progress && total_bytes != 0) options_.progress(totals[1], total_bytes);
  }
}

std::vector<Reading> Executor::readings_to_check(Scope scope) {
  Group& group = inputs_.group;
  std::vector<std::vector<Reading>> by_checker(group.size());
  for (Worker& worker : workers_) {
    for (ReadingLog* reading_log : {&worker.reading_log, &worker.reader.reading_log()}) {
      for (const Reading& reading : reading_log->take())
        by_checker[routing_.checker_of(reading.record)].push_back(reading);
    }
  }
  std::vector<std::string> messages;
  for (auto& readings : by_checker) messages.push_back(pack(std::exchange(readings, {})));
  ReadingLog mine;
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
  run_alone(audit.gaps.size(), scope == Scope::all ? audit.gap_bytes : 0,
            [&](size_t index, Worker& worker, std::atomic<int64_t>& done_bytes) {
              inputs_.check_for_stop();
              Audit::Gap& gap = audit.gaps[index];
              gap.crc = worker.reader.crc_of(audit.sums[gap.sum].record, gap.range);
              done_bytes += gap.range.size();
            });
  inputs_.files.check_unchanged();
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
