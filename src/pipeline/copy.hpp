/// A copy is a conversion whose layout is the source's own files. So it is planned, resumed and published like any.
#pragma once

#include "pipeline/conversion.hpp"

namespace reshard {

/// Collective. Makes the empty `conversion` a copy of a checkpoint or a run. Throws if it is a checkpoint, or points
/// to one, that is not whole.
void describe_copy(Workspace& workspace, const SourceRequest& request, const std::string& destination,
                   Conversion& conversion);

}  // namespace reshard
