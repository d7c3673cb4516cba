/// A limit on the rate at which a rank writes.
#pragma once

#include "run/output_files.hpp"

namespace reshard {

/// Each block waits until the rate has paid for it. `while_waiting` is called often, and may throw.
[[nodiscard]] std::unique_ptr<OutputFiles> paced(std::unique_ptr<OutputFiles> files, double bytes_per_second,
                                                 std::function<void()> while_waiting);

}  // namespace reshard
