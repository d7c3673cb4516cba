/// Checks a checkpoint against itself, or two against each other.
#pragma once

#include "pipeline/comparison.hpp"
#include "pipeline/open.hpp"
#include "pipeline/workspace.hpp"

namespace reshard {

struct Verdict {
  std::vector<Finding> findings;  ///< None means that all is well.
  int64_t tensors = 0;
  int64_t bytes_read = 0;
  Notes notes;
};

/// Collective. Reads every record that has a checksum, compares all copies of replicated data, and checks each file
/// against the manifest, if there is one.
[[nodiscard]] Verdict verify(Workspace& workspace, Opened& opened);

/// Collective. Compares by name and value, whatever the layouts, and checks the checksums of all that it reads.
[[nodiscard]] Verdict verify(Workspace& workspace, const Checkpoint& a, const Checkpoint& b);

}  // namespace reshard
