/// The options that say what a command may use: of the machine, and of buckets.
#pragma once

#include "commands/command.hpp"
#include "pipeline/workspace.hpp"

namespace reshard::cli {

[[nodiscard]] OptionGroup run_options();
[[nodiscard]] OptionGroup bucket_options();

/// Its work stops after more than `spare_signals` signals.
[[nodiscard]] Workspace workspace_of(const Call& call, int spare_signals = 0);

/// The seconds of each phase so far, for `--json`.
[[nodiscard]] Value phases_of(const Workspace& workspace);

}  // namespace reshard::cli
