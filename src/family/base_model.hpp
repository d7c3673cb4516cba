/// For a model that the table lacks, the folder of its base model tells which names and shapes transformers expects.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

/// The tensors of a model folder, without their values.
struct Outline {
  std::vector<Tensor> tensors;
  bool has_shapes = false;  ///< An index alone has none.
};

/// Takes experts apart and moves modules, where that alone gives the names of the base model.
void take_names_of(Checkpoint& checkpoint, const Outline& base, Catalog& catalog);

}  // namespace reshard::family
