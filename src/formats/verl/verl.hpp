/// The checkpoints of verl's FSDP backends. The source may be a run, a step, or one role of a step.
///
///     latest_checkpointed_iteration.txt
///     global_step_<step>/data.pt
///     global_step_<step>/<role>/           actor or critic; the SFT trainer has the files in the step's folder
///
/// role.hpp describes a role's folder. The first role is the checkpoint's model, and each other one lies in `state`
/// under its name. `native` has
///
///     roles   the account of each, by its folder in the step; that is empty if the source is the role
///     run     whether the source was a run, so that the output gets a step's folder and the pointer
#pragma once

#include <array>

#include "formats/format.hpp"
#include "formats/shared/verl/run.hpp"

namespace reshard::verl {

inline constexpr std::string_view format_name = "verl";
inline constexpr int64_t native_version = 1;

inline constexpr std::array settings{fsdp_size_setting};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::verl
