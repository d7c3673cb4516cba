/// Turns the zarr arrays of a store into tensors, with a piece for each chunk.
#pragma once

#include "formats/orbax/store.hpp"
#include "model/checkpoint.hpp"

namespace reshard::orbax {

struct ArrayStyle {
  bool is_version_3 = false;
  bool has_every_chunk = false;  ///< Otherwise a chunk of zeros may have been left out.
};

/// Each tensor gets the name of its array. Those with one element lie in memory.
[[nodiscard]] std::vector<Tensor> read_arrays(Store& store, const std::vector<std::string>& names, ArrayStyle style,
                                              Catalog& catalog, Notes& notes);

}  // namespace reshard::orbax
