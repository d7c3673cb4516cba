/// How far a run had come when it saved.
#pragma once

#include <optional>

#include "model/checkpoint.hpp"

namespace reshard {

/// The trainer's own count of steps, where it keeps one under a usual key; otherwise the optimizer's highest.
[[nodiscard]] std::optional<int64_t> training_step(const Checkpoint& checkpoint, const Catalog& catalog);

}  // namespace reshard
