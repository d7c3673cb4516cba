/// What this process may use of the machine, by its CPU affinity and its control group.
#pragma once

#include <cstdint>
#include <optional>

namespace reshard {

struct Allowance {
  int processors = 1;
  /// Equal for two processes exactly when they run on the same processors of the same host.
  std::uint64_t processor_set = 0;
  std::optional<double> processor_quota;
  std::optional<std::int64_t> memory_bytes;
};

[[nodiscard]] Allowance allowance_of_this_process();

}  // namespace reshard
