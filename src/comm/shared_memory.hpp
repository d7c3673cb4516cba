/// Memory that the ranks of one node all see. Unlike an MPI window, a rank that fails can let go of it alone.
#pragma once

#include <memory>
#include <vector>

#include "comm/group.hpp"

namespace reshard {

/// Collective. `bytes` for each rank, by rank. Empty on all if any cannot reach another's, as in separate containers.
[[nodiscard]] std::vector<std::shared_ptr<char>> share_memory(Group& group, std::int64_t bytes);

}  // namespace reshard
