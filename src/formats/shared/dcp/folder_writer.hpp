/// Lays a tree out as one DCP folder.
#pragma once

#include "formats/shared/dcp/folder_tree.hpp"

namespace reshard::dcp {

/// Adds one data file for each of the layout's shards, and the metadata.
void add_folder(Layout& layout, const std::string& folder, FolderTree tree, const Value& whole_items);

}  // namespace reshard::dcp
