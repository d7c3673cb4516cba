/// Gives each tensor and value of a checkpoint its leaf in the trees that are to be written.
#pragma once

#include "formats/orbax/tree.hpp"

namespace reshard::orbax {

struct Placed {
  std::vector<Tree> trees;
  Value handlers;        ///< For each item, or for the lone tree.
  bool has_rest = true;  ///< Some of the checkpoint is in no leaf, and needs `state.pt`.
};

/// In the trees that a JAX job has saved. Nothing unless `native` has such trees, with a leaf for every tensor.
[[nodiscard]] std::optional<Placed> place_as_saved(const Checkpoint& checkpoint, Catalog& catalog);

/// In one tree of dicts, whose keys are the parts of the tensors' names.
[[nodiscard]] Placed place_by_names(const Checkpoint& checkpoint);

/// The same, in the item that the source's tree had, if that came from Orbax.
[[nodiscard]] Placed place_in_saved_item(const Checkpoint& checkpoint);

}  // namespace reshard::orbax
