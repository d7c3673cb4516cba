/// The options that several commands share, and the requests that they make.
#pragma once

#include "command.hpp"
#include "pipeline/destination.hpp"

namespace reshard::cli {

[[nodiscard]] OptionGroup source_options();
[[nodiscard]] SourceRequest source_request(const Call& call, std::vector<std::string> paths);

[[nodiscard]] OptionGroup selection_options();
[[nodiscard]] Selection selection_of(const Arguments& arguments);

/// These include every writer's own.
[[nodiscard]] OptionGroup output_options();
[[nodiscard]] OutputRequest output_request(const Call& call);
/// None without --rules.
[[nodiscard]] Value rules_of(const Call& call);

[[nodiscard]] OptionGroup destination_options();
[[nodiscard]] Destination destination_of(const Arguments& arguments, std::string path);

[[nodiscard]] OptionGroup run_options();
[[nodiscard]] Workspace workspace_of(const Call& call);

}  // namespace reshard::cli
