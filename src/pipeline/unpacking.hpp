/// The way out for compressed chunks that cannot be read as streams, as when their layers are taken apart and
/// transposed.
#pragma once

#include <span>

#include "model/tensor.hpp"
#include "pipeline/workspace.hpp"

namespace reshard {

/// Collective. Decodes the tangled streams of these regions once, into the ranks' scratch files, and points their
/// records there. Returns how many bytes that is.
int64_t unpack_tangled_streams(Workspace& workspace, std::span<const Region> regions);

}  // namespace reshard
