/// The last stages: plan, run and publish.
#pragma once

#include "pipeline/destination.hpp"

namespace reshard {

struct Outcome {
  bool was_done = false;  ///< The destination held this output already, and was left alone.
  Transport transport = Transport::direct;
  int64_t bytes_read = 0;  ///< These are sums over the ranks.
  int64_t bytes_sent = 0;
  int64_t bytes_written = 0;
};

/// Collective. Afterwards the destination holds the whole output, or, if this throws, what it held before.
/// Completes the conversion's manifest.
Outcome convert(Workspace& workspace, Conversion& conversion, Destination destination);

struct Estimate {
  Transport transport = Transport::direct;
  std::vector<RankLoad> loads;  ///< By rank.
};

/// What each rank would do. With another number of `ranks` than this run has, all are taken to see every file.
[[nodiscard]] Estimate estimate(const Workspace& workspace, const Conversion& conversion, int ranks);

}  // namespace reshard
