/// DeepSpeed. The text file `latest` names a tag folder, whose files `shared/zero/` reads and writes.
#pragma once

#include "formats/shared/zero/tag_folder.hpp"

namespace reshard::deepspeed {

inline constexpr std::array settings{
    zero::sub_group_setting, zero::round_robin_setting, zero::ep_setting, zero::stage_setting,
    Setting{"tag", "NAME", "the step's folder; by default the source's, or global_step<N>"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);
/// For a tag folder: the text file `latest`.
[[nodiscard]] std::optional<RunPointers> run_pointers(const std::string& folder_name,
                                                      std::span<const std::string> files);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

/// What `zero_to_fp32.py` writes.
extern const Format fp32_output;

}  // namespace reshard::deepspeed
