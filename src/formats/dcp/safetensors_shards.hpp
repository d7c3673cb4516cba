/// What DCP's `HuggingFaceStorageWriter(save_distributed=True)` saves: `shard-<rank + 1>-model-<i>-of-<n>.safetensors`.
/// Each header gives the offsets of its pieces, and nothing gives the shapes of the whole tensors.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::dcp {

[[nodiscard]] SourceFiles safetensors_shards_in(Source& source);
[[nodiscard]] Checkpoint read_safetensors_shards(Source& source, const SourceFiles& files);

}  // namespace reshard::dcp
