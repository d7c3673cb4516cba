/// Moves the bulk data: runs jobs on this rank's threads, in step with the other ranks, and checks what was read.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <span>

#include "base/parallel.hpp"
#include "comm/bulk_channel.hpp"
#include "plan/routing.hpp"
#include "run/job.hpp"
#include "run/worker.hpp"
#include "source/inputs.hpp"

namespace reshard {

/// Called now and then on every rank's main thread, with the bytes of all ranks together.
using ProgressReport = std::function<void(int64_t done_bytes, int64_t total_bytes)>;

inline constexpr int64_t least_memory_bytes = 8 * mib;

/// What transfers may do, and so which buffers a thread needs beside its block.
enum class Handling : std::uint8_t {
  whole_files,  ///< Plain runs of bytes.
  rows,         ///< They may skip bytes of the source, but go straight into the block.
  any,          ///< They may be cast, computed or scattered.
};

struct ExecutorOptions {
  int64_t memory_bytes = least_memory_bytes;
  int64_t block_bytes = disk_block_bytes;  ///< No task is larger.
  Handling handling = Handling::any;
  int64_t band_bytes = 0;  ///< The most of the source that lies across one of the tasks that go side by side.
  bool reads_buckets = false;
  ProgressReport progress;
};

/// What one rank has passed to others, in bytes.
struct Traffic {
  int64_t sent = 0;
  std::map<FileId, int64_t> from_other_nodes;  ///< Received, by the source file that it came from.
};

/// A record whose bytes do not have its CRC.
struct BadRecord {
  RecordId record = 0;
  uint32_t found_crc = 0;
};

class Executor {
 public:
  /// Uses fewer than `inputs.threads` threads if their buffers would not fit in memory, and throws if none would.
  Executor(Inputs& inputs, const Routing& routing, std::unique_ptr<BulkChannel> channel, ExecutorOptions options);

  /// Collective.
  void run(Job& job);

  /// Counts what an earlier run has read.
  void add_readings(std::span<const Reading> readings);

  enum class Scope : std::uint8_t { used, all };
  /// Collective. Joins the ranks' partial CRCs, reads whatever parts of the records no job needed, and returns the
  /// records that fail, in order and the same on every rank. Throws if a file has been changed meanwhile.
  [[nodiscard]] std::vector<BadRecord> check_records(Scope scope);

  /// Collective. Those of all ranks.
  [[nodiscard]] std::vector<Overflow> overflows() const;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }

 private:
  using Body = std::function<void(size_t index, Worker&, std::atomic<int64_t>& done_bytes)>;

  /// Runs `body` for each index. Meanwhile the main thread keeps in touch with the other ranks, so that progress is
  /// reported and a failure anywhere stops all of them soon.
  void run_alone(size_t count, int64_t total_bytes, const Body& body);
  std::vector<Reading> readings_to_check(Scope scope);

  Inputs& inputs_;
  const Routing& routing_;
  std::unique_ptr<BulkChannel> channel_;
  ExecutorOptions options_;
  int64_t spare_bytes_;  ///< What the threads leave of the memory.
  std::optional<SharedRows> shared_rows_;
  size_t most_ahead_ = SIZE_MAX;  ///< Tasks beyond the oldest would push its rows out.
  std::deque<Worker> workers_;
  Traffic traffic_;
};

}  // namespace reshard
