/// Moves the bulk data: runs jobs on this rank's threads, in step with the other ranks, and checks what was read.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <span>

#include "base/parallel.hpp"
#include "plan/routing.hpp"
#include "run/job.hpp"
#include "run/worker.hpp"
#include "source/inputs.hpp"

namespace reshard {

/// Called now and then on every rank's main thread, with the bytes of all ranks together.
using ProgressReport = std::function<void(int64_t done_bytes, int64_t total_bytes)>;

inline constexpr int64_t least_memory_bytes = 8 * mib;

/// A record whose bytes do not have its CRC.
struct BadRecord {
  RecordId record = 0;
  uint32_t found_crc = 0;
};

class Executor {
 public:
  /// Uses fewer than `inputs.threads` threads if their buffers would not fit in `memory_bytes`.
  Executor(Inputs& inputs, const Routing& routing, int64_t memory_bytes, ProgressReport report);

  /// Collective.
  void run(Job& job);

  enum class Scope : std::uint8_t { used, all };
  /// Collective. Joins the ranks' partial CRCs, reads whatever parts of the records no job needed, and returns the
  /// records that fail, in order and the same on every rank.
  [[nodiscard]] std::vector<BadRecord> check_records(Scope scope);

  [[nodiscard]] int64_t bytes_sent() const { return bytes_sent_; }

 private:
  /// Runs `body`, which returns the bytes it did, for each index. Meanwhile the main thread keeps in touch with the
  /// other ranks, so that progress is reported and a failure anywhere stops all of them soon.
  void run_alone(size_t count, int64_t total_bytes, const std::function<int64_t(size_t, Worker&)>& body);
  std::vector<Reading> readings_to_check(Scope scope);

  Inputs& inputs_;
  const Routing& routing_;
  int64_t memory_bytes_;
  ProgressReport report_;
  std::deque<Worker> workers_;
  int64_t bytes_sent_ = 0;
};

}  // namespace reshard
