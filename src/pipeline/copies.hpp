/// Ranks save copies of what they all have. The readers keep every copy, and here it is proved that those are replicas.
///
/// Copies of a parameter that differ are refused, and those of optimizer state make the optimizer unsupported. Anything
/// else, such as BatchNorm's statistics, may rightly differ: the first copy is taken, with a note.
#pragma once

#include <deque>

#include "pipeline/workspace.hpp"
#include "run/scan_job.hpp"

namespace reshard {

/// By the stored checksums, which costs no read. The copies that differ leave the checkpoint.
void judge_copies(Checkpoint& checkpoint, Inputs& inputs, bool takes_first);

/// Collective. Reads and compares the copies of which the checksums cannot tell, such as those inside flat buffers.
void compare_unproved_copies(Workspace& workspace, Checkpoint& checkpoint, bool takes_first);

/// Collective. Reads and compares two of the checkpoint's tensors, which have one shape and dtype.
[[nodiscard]] bool have_equal_values(Workspace& workspace, const Checkpoint& checkpoint, const Tensor& a,
                                     const Tensor& b);

/// A copy beside the same box of its tensor, for a scan. It points into `kept`.
[[nodiscard]] RegionPair pair_of_copy(const Tensor& tensor, const Piece& copy, std::deque<Tensor>& kept);

}  // namespace reshard
