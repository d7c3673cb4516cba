/// The `latest` pointers of run folders. Each is followed once, since a job that is still running may move it.
#pragma once

#include <string>
#include <vector>

#include "source/inputs.hpp"

namespace reshard {

inline constexpr std::string_view symlink_suffix = ".symlink";

/// Whether a folder with this entry stands for the checkpoint that the entry leads to.
[[nodiscard]] bool is_link_to_step(const FolderEntry& entry);

/// Collective. The paths, with each run folder, `.symlink` file or model of Hugging Face's cache replaced by what
/// it points to.
[[nodiscard]] std::vector<std::string> follow_pointers(Group& group, Storage& storage,
                                                       const std::vector<std::string>& paths);

}  // namespace reshard
