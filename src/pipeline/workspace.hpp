/// What a command runs with: its ranks, its storage, and its share of the machine.
#pragma once

#include <optional>
#include <string>

#include "plan/routing.hpp"
#include "run/executor.hpp"
#include "source/inputs.hpp"

namespace reshard {

/// None of these changes a byte of the output.
struct RunOptions {
  std::optional<int64_t> memory_bytes;  ///< For each rank's buffers.
  std::optional<int> threads;           ///< Of each rank.
  Transport transport = Transport::automatic;
  std::string scratch;
  ProgressReport progress;
};

/// Making one is collective. What the options leave open follows from the CPU affinity and the control group.
struct Workspace {
  Workspace(Group& ranks, Storage& storage, const RunOptions& options);

  [[nodiscard]] Routing routing_for(std::initializer_list<const Checkpoint*> checkpoints) const {
    return {inputs.access, inputs.catalog, transport, {checkpoints.begin(), checkpoints.size()}};
  }
  [[nodiscard]] Executor executor_for(const Routing& routing) { return {inputs, routing, memory_bytes, progress}; }

  Group& group;
  Inputs inputs;
  int64_t memory_bytes;
  Transport transport;
  ProgressReport progress;
};

}  // namespace reshard
