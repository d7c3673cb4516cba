/// A checkpoint folder that someone has packed with tar or zip.
#pragma once

#include "source/source.hpp"

namespace reshard {

/// Collective. If the source is one such archive, it stands for the folder in it from now on.
void enter_if_archived_folder(Source& source);

}  // namespace reshard
