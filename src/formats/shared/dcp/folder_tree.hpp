/// A tree that is about to be written as a DCP folder.
#pragma once

#include <deque>

#include "pytorch/state_dict_writer.hpp"

namespace reshard::dcp {

struct FolderTree {
  struct Leaf {
    const Tensor* tensor;
    bool is_cut;  ///< Into one run of rows for each shard, as FSDP will ask for it.
  };

  [[nodiscard]] static FolderTree of(const Checkpoint& checkpoint, const Catalog& catalog,
                                     const std::function<Value(const StateDictWriter&)>& build);

  Value root;  ///< Its tensors are positions in `leaves`.
  std::vector<Leaf> leaves;
  std::deque<Tensor> made;  ///< Those that are not the checkpoint's.
};

/// `dcp.load` asks for every option that its own optimizer has, and for steps as tensors. The options added here change
/// nothing in training: AdamW sets `decoupled_weight_decay` again when it loads.
void suit_to_current_torch(const Value& optimizer, FolderTree& tree, Catalog& catalog, Notes& notes);

}  // namespace reshard::dcp
