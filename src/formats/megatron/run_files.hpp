/// The small files around the tensors of an iteration, as Megatron-Bridge saves them, and Megatron-LM since 0.20:
///
///     iter_<N>/run_config.yaml    the job's settings
///     iter_<N>/train_state.pt     its counts; without them a job repeats its data
///     iter_<N>/tokenizer/
///     latest_train_state.pt       a copy of the latest counts, which wins over the tracker
#pragma once

#include "formats/megatron/job.hpp"

namespace reshard::megatron {

inline constexpr std::string_view run_config_name = "run_config.yaml";
inline constexpr std::string_view latest_state_name = "latest_train_state.pt";

/// The folder that `latest_train_state.pt` names, or else `tracked_folder`. Throws if there are both, and they differ.
[[nodiscard]] std::string latest_folder(Source& source, const std::string& tracked_folder);

/// Keeps the first two in `native`, and the tokenizer's as side files without their folder.
void take_run_files(Checkpoint& checkpoint, Source& source, const std::string& folder);
void add_run_files(Layout& layout, const Job& job, Catalog& catalog);

}  // namespace reshard::megatron
