/// The `mpi` transport: slices are read by the owners of their files, and travel in bounded all-to-all rounds.
///
/// A rank knows only its own share of the plan, so it asks for what it needs. In each round, every rank
///
///   1. opens as many new tasks as its window has room for, and sends their requests to the owners;
///   2. starts the exchange of the slices that it read in the last round;
///   3. while that is under way, reads slices for the next round, and places those that arrived in the last,
///      finishing each task that is then complete.
///
/// A rank asks for no more than its window, and an owner reads no more than a third of one in a round. So memory is
/// bounded on both sides, however many ranks turn to one owner.
#pragma once

#include <deque>

#include "run/executor.hpp"

namespace reshard {

/// Collective. Keeps its buffers near `memory_bytes`, and returns the bytes that this rank sent.
int64_t run_in_exchange_rounds(Job& job, Group& group, const Routing& routing, std::deque<Worker>& workers,
                               int64_t memory_bytes, const ProgressReport& report);

}  // namespace reshard
