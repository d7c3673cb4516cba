/// MosaicML Composer. It saves one tree,
///
///     {"state": {"model": ..., "optimizers": {class name: ...}, "timestamp": ..., "schedulers": ...},
///      "rng": [by rank]}
///
/// in one of these layouts, and may wrap any file in a tar or compress it:
///
///     mono        one torch.save file
///     sharded     one such file per rank, with ShardedTensor leaves; read only
///     dcp         a DCP folder
///     deepspeed   one tar per rank: DeepSpeed's files under deepspeed/, and in rank 0's the rest as composer_states.pt
///
/// The `native` of such a checkpoint has its `layout`, and either `tree` (see `take_tree`) with DCP's `whole_items`, or
/// DeepSpeed's own `native` as `deepspeed`, with the name of the `states_file`. `hf_prefix` is set for a wrapped
/// Hugging Face model.
#pragma once

#include <array>

#include "formats/shared/zero/tag_folder.hpp"

namespace reshard::composer {

inline constexpr std::string_view format_name = "composer";
inline constexpr int64_t native_version = 1;

inline constexpr std::array settings{
    Setting{"layout", "NAME", "mono, dcp or deepspeed, as the job is set up; by default the source's"},
    Setting{"optimizer-class", "NAME", "the job's optimizer, such as DecoupledAdamW, if the source does not name it"},
    zero::sub_group_setting, zero::round_robin_setting, zero::stage_setting};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

/// `latest-rank{rank}.pt`: for each rank that has a file, or for rank 0 and a DCP folder.
[[nodiscard]] std::optional<RunPointers> run_pointers(const std::string& folder_name,
                                                      std::span<const std::string> files);

/// Turns the Hugging Face config and tokenizer that the state may embed into side files.
void take_embedded_files(Checkpoint& checkpoint, Catalog& catalog);

}  // namespace reshard::composer
