/// Removes what interrupted runs have left, and nothing else.
#pragma once

#include "pipeline/workspace.hpp"

namespace reshard {

struct Leftover {
  std::string path;   ///< Of a staging folder.
  int64_t bytes = 0;  ///< Of its files, or of the objects that its uploads would have become.
  int64_t uploads = 0;
  bool is_in_use = false;  ///< A run is writing there, so it stays.

  auto fields() { return std::tie(path, bytes, uploads, is_in_use); }
};

/// Collective. Finds the staging folders of the destination `path` and of all destinations under it, on every node.
/// A replacement that was interrupted is undone or completed first.
[[nodiscard]] std::vector<Leftover> clean(Workspace& workspace, const std::string& path, bool only_lists);

}  // namespace reshard
