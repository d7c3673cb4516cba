/// What a command runs with: its ranks, its storage, and its share of the machine.
#pragma once

#include <optional>
#include <string>

#include "base/laps.hpp"
#include "bucket/bucket.hpp"
#include "plan/routing.hpp"
#include "run/executor.hpp"
#include "source/inputs.hpp"
#include "storage/routed_storage.hpp"

namespace reshard {

/// None of these changes a byte of the output.
struct RunOptions {
  std::optional<int64_t> memory_bytes;  ///< For each rank's buffers.
  std::optional<int64_t> block_bytes;   ///< Of the writes to a file system.
  std::optional<int> threads;           ///< Of each rank.
  Transport transport = Transport::automatic;
  std::string scratch;
  ProgressReport progress;
  /// Asked often, from any thread. Once it is true, the work ends with a `stopped` error.
  std::function<bool()> should_stop;
  /// After this long without an answer from a file or a rank, `give_up` is called, and has to end the process.
  std::optional<Seconds> stall_timeout;
  std::function<void(const Error&)> give_up;

  bool uses_buckets = false;  ///< Waiting for the network takes more threads and memory by default.
  BucketOptions source_buckets;
  BucketOptions destination_buckets;
  StorageObserver* observer = nullptr;  ///< In place of the one that `stall_timeout` needs.
};

/// Making one is collective. What the options leave open follows from the CPU affinity and the control group.
class Workspace {
  struct Lasting;
  std::shared_ptr<Lasting> lasting_;

 public:
  Workspace(Group& ranks, const RunOptions& options);

  /// One with the same resources that knows of no file yet, for the next of many checkpoints.
  [[nodiscard]] Workspace fresh() const { return {group, lasting_}; }
  /// The same for this rank alone, and with the destination's storage for its source.
  [[nodiscard]] Inputs inputs_at_destination(Group& alone) const;

  [[nodiscard]] Storage& destination_storage() const;
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] Routing routing_for(std::initializer_list<const Checkpoint*> checkpoints) const {
    return {inputs.access, inputs.catalog, transport(), {checkpoints.begin(), checkpoints.size()}};
  }
  [[nodiscard]] int64_t memory_bytes() const;
  /// The part of that in which small objects may wait. Enough remains for the parts of the others.
  [[nodiscard]] int64_t bytes_to_hold() const;
  [[nodiscard]] bool reads_buckets() const;
  /// Collective. Takes the destination's stripe as the size of blocks, if none was given and the memory allows it.
  void fit_to_stripe(int64_t stripe_bytes);
  /// The size of block that suits the files that are known by now.
  [[nodiscard]] int64_t block_bytes() const;
  /// Adds the memory, the storage and the progress report to `options`. `held_bytes` are needed for something else.
  [[nodiscard]] Executor executor_for(const Routing& routing, ExecutorOptions options, int64_t held_bytes = 0);

  Group& group;
  Inputs inputs;
  Laps laps;

 private:
  Workspace(Group& ranks, std::shared_ptr<Lasting> lasting);

  int64_t stripe_bytes_ = disk_block_bytes;
  int64_t memory_bytes_for_stripes_ = 0;
};

}  // namespace reshard
