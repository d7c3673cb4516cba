/// Reads part of a tensor into the caller's memory.
#pragma once

#include "pipeline/workspace.hpp"

namespace reshard {

/// Fills `into` with the region's elements in row-major order. It needs no other rank, and several threads may call it
/// at once. It checks the checksum of each record that it happens to read whole.
void read_region(Workspace& workspace, const Checkpoint& checkpoint, const Region& region, char* into);

}  // namespace reshard
