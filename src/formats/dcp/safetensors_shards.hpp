/// What DCP's `HuggingFaceStorageWriter(save_distributed=True)` saves: `shard-<rank + 1>-model-<i>-of-<n>.safetensors`.
/// Each header gives the offsets of its pieces, and nothing gives the shapes of the whole tensors.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::dcp {

/// Nothing if the source has no such files.
[[nodiscard]] std::optional<Checkpoint> read_safetensors_shards(Source& source);

}  // namespace reshard::dcp
