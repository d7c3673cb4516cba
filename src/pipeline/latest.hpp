/// Writes the pointers of a run folder. In a bucket a link is an object `NAME.symlink` that holds its target's key, as
/// Composer has it.
#pragma once

#include "pipeline/site.hpp"

namespace reshard {

/// Throws if the destination asks for `latest` to move back to an older step, and does not allow that.
void check_latest(const Site& site);

/// Collective, once the checkpoint is whole at every site. Makes the layout's pointers where they are missing, and
/// moves the run's if the destination asks for that.
void move_latest(const Site& site, Notes& notes);

}  // namespace reshard
