/// The arrangement for a source that brings none.
#pragma once

#include "formats/format.hpp"

namespace reshard::zero {

/// That of a job with the source's groups, each in the model's order, which trains in the source's training dtype.
[[nodiscard]] Value default_native(const Checkpoint& checkpoint, int64_t stage, Notes& notes);

}  // namespace reshard::zero
