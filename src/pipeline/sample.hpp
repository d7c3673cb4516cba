/// A made-up checkpoint of any size, whose values are generated as they are written.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

struct SampleRequest {
  int64_t size_bytes = 0;
  std::optional<int64_t> layers;         ///< By default, enough to make each weight about 16 MiB.
  std::optional<int64_t> largest_bytes;  ///< The size of the embedding, which is otherwise that of a layer.
  bool with_optimizer = true;            ///< AdamW's two moments then take two thirds of the size.
};

/// An embedding and a stack of linear layers, in float32. The same request always gives the same values.
[[nodiscard]] Checkpoint make_sample(const SampleRequest& request, Catalog& catalog);

struct NamedShape {
  std::string name;
  Dims shape;
};

/// The same for any list of weights.
[[nodiscard]] Checkpoint make_sample(const std::vector<NamedShape>& weights, bool with_optimizer, Catalog& catalog);

}  // namespace reshard
