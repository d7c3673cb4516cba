/// Names the cause when files are not what they seem: a reader can only say that they are malformed.
#pragma once

#include "source/source.hpp"

namespace reshard {

/// Throws if a download into a folder that was listed has not finished. The files may open well all the same.
void check_downloads(Source& source);

/// Throws if a folder that cannot be read is, by its name, part of the checkpoint. It opens without it all the same, as
/// an export beside it or without its optimizer.
void check_unreadable_folders(const Source& source);

/// Names each file and folder that cannot be read.
void note_unreadable(const Source& source, Notes& notes);

/// Collective. Throws a better error than a reader's, if it can tell one.
void diagnose(Source& source, const Error& refusal);

}  // namespace reshard
