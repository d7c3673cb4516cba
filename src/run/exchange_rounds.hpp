/// The `mpi` and `nccl` transports: slices are read by the owners of their files, and travel in bounded all-to-all
/// rounds.
///
/// A rank knows only its own share of the plan, so it asks for what it needs. In each round, every rank
///
///   1. opens as many new tasks as its window has room for, and sends their requests to the owners;
///   2. starts the exchange of the slices that it read in the last round;
///   3. while that is under way, reads slices for the next round, and places those that arrived in the last,
///      finishing each task that is then complete. On one node it waits for the exchange first, and places its slices
///      at once.
///
/// A rank asks for no more than its window, and an owner reads no more than a third of one in a round. So memory is
/// bounded on both sides, however many ranks turn to one owner.
#pragma once

#include <deque>

#include "run/executor.hpp"

namespace reshard {

struct RoundsSetting {
  Job& job;
  Inputs& inputs;
  const Routing& routing;
  BulkChannel& channel;
  std::deque<Worker>& workers;
  int64_t memory_bytes;  ///< The buffers stay near this.
  int64_t block_bytes;
  std::function<void(int64_t done_bytes)> report;
  Traffic& traffic;
};

/// Collective.
void run_in_exchange_rounds(const RoundsSetting& setting);

}  // namespace reshard
