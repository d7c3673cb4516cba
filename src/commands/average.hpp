/// The options that say what is averaged, which `verify` has too.
#pragma once

#include "commands/requests.hpp"

namespace reshard::cli {

[[nodiscard]] OptionGroup average_options();

/// Collective. Opens the last of the sources, and puts the others into the request.
[[nodiscard]] Opened open_for_average(const Call& call, Workspace& workspace, const std::vector<std::string>& paths,
                                      ComputeRequest& request);

}  // namespace reshard::cli
