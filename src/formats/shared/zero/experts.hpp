/// A mixture of experts. Each expert's weights are a file, `layer_<l>_expert_<e>_mp_rank_00_model_states.pt`, and are
/// not in the module. The groups of the experts are cut over the ranks that have the same ones, and `param_shapes` is
/// that of the first rank.
#pragma once

#include "formats/shared/zero/masters.hpp"

namespace reshard::zero {

/// Throws if a file is missing from what `num_experts` says, or for a form that reshard does not read.
[[nodiscard]] std::vector<Tensor> read_expert_files(Source& source, const SourceFiles& files, const Value& model_file);

/// As `read_partitions`, for all the expert-parallel ranks.
[[nodiscard]] Masters read_expert_partitions(const ShardSet& shards, const Value& wrapper, const Value& shapes,
                                             Checkpoint& checkpoint, Catalog& catalog);

}  // namespace reshard::zero
