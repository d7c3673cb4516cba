/// The files of one tree: its metadata, and its arrays as uncompressed zarr 2 in an OCDBT database.
#pragma once

#include "formats/orbax/tree.hpp"
#include "model/layout.hpp"

namespace reshard::orbax {

/// Every array is written as `np.ndarray` and without a mesh, so that Orbax restores it on any mesh, or on none.
void add_tree_files(Tree tree, Layout& layout);

}  // namespace reshard::orbax
