/// What lies in the destination already, and what may become of it.
#pragma once

#include "pipeline/conversion.hpp"
#include "plan/sites.hpp"

namespace reshard {

struct Destination {
  std::string path;
  bool overwrite = false;
  /// The output may join others in its folder, as those of the tools that we stand in for do.
  bool shares_folder = false;
  Durability durability = Durability::synced;
  Scattering scattering;  ///< For a path that is a different folder on each node.
  bool is_sequential = false;
  bool reads_back = false;                  ///< Check the files against their CRCs before they are published.
  std::optional<int64_t> bytes_per_second;  ///< Of all ranks together.

  bool moves_latest = false;
  bool allows_rewind = false;
  bool skips_rewind = false;                ///< For an older step the pointer stays, and that is no error.
  std::function<void()> before_publishing;  ///< Called on every rank.
  /// It is one step of a run that is being mirrored. Files that are there and newer than the source's are trusted.
  bool mirrors_step = false;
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
  /// For a copy: the files that are there with the right size, and of those the ones that are newer than the source's.
  std::vector<size_t> alike;
  std::vector<size_t> newer;

  auto fields() { return std::tie(manifest_file, finished_crcs, in_the_way, in_place, alike, newer); }
};

/// `is_here` tells which of the layout's files belong in this folder. Throws if the destination is no folder, or if a
/// file of the source is in the way.
[[nodiscard]] Occupancy survey(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
                               const std::vector<bool>& is_here);

/// Throws if something is in the way, and the user has not allowed it to be replaced.
void check_may_replace(const Destination& destination, const Occupancy& occupancy);

}  // namespace reshard
