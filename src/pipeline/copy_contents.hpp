/// The checkpoints among the files of a copy, and the checksums that those files hold.
#pragma once

#include "pipeline/conversion.hpp"

namespace reshard {

struct CopyContents {
  std::string format = "files";  ///< Of the source as a whole, if it is one checkpoint.
  int shards = 1;
  std::optional<int64_t> step;
  std::vector<Place> places;
  /// By the names of files: sorted, disjoint ranges with their CRCs.
  std::map<std::string, std::vector<Record>> checked;
  Notes notes;
};

/// Collective. Opens each checkpoint in the source, which is the only way to know that no shard is missing. Throws if
/// the source is one checkpoint and is not whole, or if any needs a file that cannot be read. A step of a run that is
/// not whole gets a note, since its trainer may be writing it.
[[nodiscard]] CopyContents contents_of_copy(const Workspace& workspace, const SourceRequest& request, Source& source,
                                            const SourceFiles& files);

}  // namespace reshard
