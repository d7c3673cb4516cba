/// The step that a checkpoint's name tells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace reshard {

/// Knows `step1000`, `global_step1000`, `step-1000`, `checkpoint-1000`, `ep2-ba1000-rank0.pt`, `iter_0001000`,
/// `epoch=2-step=1000.ckpt`, a bare `1000` and the like.
[[nodiscard]] std::optional<std::int64_t> step_in_name(const std::string& name);

/// The name with `{rank}` for the number of its rank, if it has one.
[[nodiscard]] std::string with_rank_placeholder(const std::string& name);

}  // namespace reshard
