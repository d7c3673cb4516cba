/// How verl arranges a run, whichever backend has saved its roles.
#pragma once

#include "source/source.hpp"

namespace reshard::verl {

inline constexpr std::string_view pointer_name = "latest_checkpointed_iteration.txt";
inline constexpr std::string_view step_prefix = "global_step_";

/// Empty unless the source is a run whose pointer names one of verl's steps.
[[nodiscard]] std::string pointed_step(Source& source);

/// For a run, a step or a role of the Megatron backend: the actor's folder that has `huggingface`, and may have
/// `dist_ckpt`. It is empty if that is the source itself.
[[nodiscard]] std::optional<std::string> folder_of_megatron_model(Source& source);

}  // namespace reshard::verl
