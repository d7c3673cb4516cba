/// Decides what has to leave a destination, so that afterwards it reads as what was written. Every command that writes
/// a checkpoint asks here, for disks and for buckets.
///
/// In the way are the files with the output's names, those that its format claims, and all of the one checkpoint that
/// the output replaces. If anything else would be read in front of the output or as part of it, the run is refused,
/// since `--overwrite` never removes a second checkpoint, a run's steps, or a file of the source.
#pragma once

#include "pipeline/destination.hpp"

namespace reshard {

struct Clearance {
  /// The files that would have to go, with manifests and markers first.
  std::vector<std::string> in_the_way;
  /// Those of them whose names the output does not have.
  std::vector<std::string> removed;
  /// Side files that are the source's own, since the destination is its folder. They stay as they are.
  std::vector<std::string> in_place;
  std::vector<std::string> remarks;

  auto fields() { return std::tie(in_the_way, removed, in_place, remarks); }
};

/// For each of the layout's files, `is_here` tells whether it belongs in this folder, and `is_left` whether it has yet
/// to be written. Throws if no clearance would do.
[[nodiscard]] Clearance clearance_for(const Workspace& workspace, const Destination& destination,
                                      const Conversion& conversion, const std::string& manifest_file,
                                      const std::vector<bool>& is_here, const std::vector<bool>& is_left);

/// Throws if something is in the way, and the user has not allowed it to be replaced.
void check_may_replace(const Storage& storage, const Destination& destination, const Clearance& clearance);

}  // namespace reshard
