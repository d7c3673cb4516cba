/// Where an output goes, and how much of it is there already.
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
  /// It is one step of a run that is being mirrored. The mirror keeps files that have since been pruned from the step.
  bool mirrors_step = false;
};

struct Occupancy {
  bool exists = false;
  /// The manifest's name. It is a longer one where another checkpoint in the folder has the usual one.
  std::string manifest_file;
  /// The CRC of each file, if the manifest there describes this very conversion, and its files are in place.
  std::vector<uint32_t> finished_crcs;
  /// For a copy: the files that are there with the right size.
  std::vector<size_t> alike;

  auto fields() { return std::tie(exists, manifest_file, finished_crcs, alike); }
};

/// `is_here` tells which of the layout's files belong in this folder. Throws if the destination is no folder.
[[nodiscard]] Occupancy survey(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
                               const std::vector<bool>& is_here);

}  // namespace reshard
