/// Lays a tree out as one DCP folder.
#pragma once

#include <deque>

#include "model/layout.hpp"
#include "model/value.hpp"

namespace reshard::dcp {

struct FolderTree {
  struct Leaf {
    const Tensor* tensor;
    bool is_cut;  ///< Into one run of rows for each shard, as FSDP will ask for it.
  };

  Value root;  ///< Its tensors are positions in `leaves`.
  std::vector<Leaf> leaves;
  std::deque<Tensor> made;  ///< Those that are not the checkpoint's.
};

/// Adds one data file for each of the layout's shards, and the metadata.
void add_folder(Layout& layout, const std::string& folder, FolderTree tree, const Value& whole_items);

}  // namespace reshard::dcp
