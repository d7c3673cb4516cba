/// Finds a DeepSpeed checkpoint's files, and reduces each to what its ranks have in common.
#pragma once

#include "pytorch/shard_set.hpp"

namespace reshard::zero {

inline constexpr const char* bitsandbytes_key = "__bnb_optimizer_quant_state__";
/// Marks a wrapper's dict whose optimizer state has been left out, since the ranks' trees differ in it.
inline constexpr const char* has_strange_state_key = "has strange state";

/// The files of each `mp_rank`, which are a whole checkpoint of that rank's slices or stage.
[[nodiscard]] std::vector<SourceFiles> by_model_parallel_rank(const SourceFiles& files);

/// In a model file's `own`, "state" is the counters and the caller's own state, and "fixed" is the whole dict with None
/// for those and for all that is in the common tree.
[[nodiscard]] ShardSet open_model_files(Source& source, const SourceFiles& files);

/// Their common tree is the file's dict, and `own` is the rank's `param_slice_mappings`. Nothing if there are none.
[[nodiscard]] std::optional<ShardSet> open_optimizer_files(Source& source, const SourceFiles& files, int64_t world,
                                                           bool has_experts);

[[nodiscard]] std::string model_file_name(std::optional<int> rank);
[[nodiscard]] std::string optimizer_file_name(std::string_view prefix, int rank);

}  // namespace reshard::zero
