/// Paths as users paste them: plain, with `{rank}`, or as globs.
#pragma once

#include <string>
#include <vector>

#include "storage/path.hpp"
#include "storage/storage.hpp"

namespace reshard {

/// What `path` names, as this rank sees it. Each entry's name is a whole path. A path that exists is never a pattern.
[[nodiscard]] std::vector<FolderEntry> expand_path(Storage& storage, const std::string& path);

/// Litter that is no part of any checkpoint: what macOS leaves behind, removed files that a network file system keeps
/// while they are open, and our own staging folders.
[[nodiscard]] bool is_litter(std::string_view name);

}  // namespace reshard
