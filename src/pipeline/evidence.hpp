/// What tells whether a source's files belong together, beyond what its reader checks.
#pragma once

#include "formats/format.hpp"

namespace reshard {

/// Throws if the paths that the user gave are named as two steps.
void check_one_step(const std::vector<std::string>& paths);

/// Collective. Throws if two folders of the source hold different files of one name, of which only one was read.
void check_namesakes(Source& source);

/// Collective. Throws if a file was saved under another rank's name. `first` is the first record of the source.
void check_rank_names(Source& source, RecordId first);

}  // namespace reshard
