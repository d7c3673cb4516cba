/// What all the commands that write a checkpoint end with.
#pragma once

#include "commands/requests.hpp"

namespace reshard::cli {

/// Converts and reports or, with `--dry-run`, shows the plan.
Exit write_and_report(const Call& call, Workspace& workspace, Conversion& conversion, const Destination& destination);

/// Does that for a checkpoint that lies in no files. The one operand is the destination.
Exit write_made_up(const Call& call, const std::function<Checkpoint(Inputs&)>& make);

Exit show_plan(const Call& call, const Workspace& workspace, const Conversion& conversion, int ranks);

}  // namespace reshard::cli
