/// The last stages: plan, run and publish.
#pragma once

#include "pipeline/destination.hpp"
#include "pipeline/outcome.hpp"

namespace reshard {

/// Collective. Afterwards the destination holds the whole output, or, if this throws, what it held before.
/// Completes the conversion's manifest.
Outcome write_output(Workspace& workspace, Conversion& conversion, Destination destination);

/// Collective. Throws what `convert` would for something that is in the way. The notes say what it would remove.
[[nodiscard]] Notes check_destination(Workspace& workspace, const Conversion& conversion, Destination destination);

struct Estimate {
  Transport transport = Transport::direct;
  std::vector<RankLoad> loads;  ///< By rank.
};

/// What each rank would do for one shared destination. With another number of `ranks` than this run has, all are taken
/// to see every file.
[[nodiscard]] Estimate estimate(const Workspace& workspace, const Conversion& conversion, int ranks,
                                const FlowVisitor& visit = nullptr);

}  // namespace reshard
