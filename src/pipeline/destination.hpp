/// What lies in the destination already, and what may become of it.
#pragma once

#include "pipeline/conversion.hpp"

namespace reshard {

struct Destination {
  std::string path;
  bool overwrite = false;
  /// The output may join others in its folder, as those of the tools that we stand in for do.
  bool shares_folder = false;
  Durability durability = Durability::synced;
};

struct Occupancy {
  /// The manifest's name. It is a longer one where another checkpoint in the folder has the usual one.
  std::string manifest_file;
  /// The CRC of each file, if the manifest there describes this very conversion, and its files are in place.
  std::vector<uint32_t> finished_crcs;
  /// What would have to go: the files of the earlier output, and all that a loader would take for part of the new one.
  /// The manifest and the markers come first.
  std::vector<std::string> in_the_way;
  /// Side files that are the source's own, since the destination is its folder. They stay as they are.
  std::vector<std::string> in_place;

  auto fields() { return std::tie(manifest_file, finished_crcs, in_the_way, in_place); }
};

/// Throws if the destination is no folder, or if a file of the source is in the way.
[[nodiscard]] Occupancy survey(Storage& storage, const Destination& destination, const Conversion& conversion);

/// Throws if something is in the way, and the user has not allowed it to be replaced.
void check_may_replace(const Destination& destination, const Occupancy& occupancy);

}  // namespace reshard
