/// What the executor runs: a list of tasks, each a buffer to fill from the source and then to hand over.
#pragma once

#include <span>
#include <vector>

#include "plan/transfer.hpp"
#include "run/reading_log.hpp"

namespace reshard {

struct Task {
  int64_t size_bytes = 0;  ///< At most a block.
  std::vector<Transfer> transfers;
};

/// A range of a filled buffer whose CRC is known already, so that one pass checks the source and seals the output.
struct KnownCrc {
  Range range;
  uint32_t crc = 0;
};

/// The CRCs that were taken while a task's buffer was filled.
struct BlockChecksums {
  std::vector<KnownCrc> crcs;
  std::vector<Reading> readings;  ///< The executor keeps these too.
};

/// This rank's share of some work. `expand` and `finish` come from several threads at once, and once for each task.
class Job {
 public:
  virtual ~Job() = default;

  [[nodiscard]] virtual size_t task_count() const = 0;
  /// The sum of the sizes of this rank's tasks.
  [[nodiscard]] virtual int64_t bytes() const = 0;
  /// Whether the task must not be finished before the one before it is.
  [[nodiscard]] virtual bool follows(size_t /*task*/) const { return false; }
  /// Whether the task goes on in streams that the one before it has open, so that one thread best takes both.
  [[nodiscard]] virtual bool continues(size_t /*task*/) const { return false; }
  /// How many of the first tasks share rows of the source with their neighbours, and so are best begun in their order.
  [[nodiscard]] virtual size_t tasks_side_by_side() const { return 0; }
  [[nodiscard]] virtual Task expand(size_t task) = 0;
  /// `bytes` holds the targets of the task's transfers, and is undefined between them.
  virtual void finish(size_t task, std::span<char> bytes, BlockChecksums checksums) = 0;
};

}  // namespace reshard
