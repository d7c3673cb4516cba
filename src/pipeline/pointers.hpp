/// The `latest` pointers of run folders. Each is followed once, since a job that is still running may move it.
#pragma once

#include <string>
#include <vector>

#include "source/inputs.hpp"

namespace reshard {

/// Collective. The paths, with each run folder and each of Composer's `.symlink` files replaced by what it points to.
[[nodiscard]] std::vector<std::string> follow_pointers(Inputs& inputs, const std::vector<std::string>& paths);

}  // namespace reshard
