/// The files of one DeepSpeed step, which Composer and SageMaker save too.
///
///     mp_rank_00_model_states.pt
///         stages 0 to 2: the module in its training dtype, and the counters
///     zero_pp_rank_<r>_mp_rank_00_model_states.pt
///         stage 3: the same for each rank, with empty parameters
///     [bf16_]zero_pp_rank_<r>_mp_rank_00_optim_states.pt
///         the rank's part of the fp32 masters and of the moments
///
/// `geometry.hpp` says how those parts are cut. The `native` of such a checkpoint has
///
///     stage            0 to 3
///     masters_key      the key of the masters in the optimizer's dict; None if it has none
///     tag              None if it is the usual global_step<N>
///     prefix           of the optimizer's files
///     model_file       the dict of that file, with None for what depends on the world size or lies in the state
///     optimizer_file   the same for that file
///     wrapper          the same for DeepSpeed's optimizer
///     module           from each key of the module to its dtype there; None for what is no tensor
///     frozen           the keys of the parameters that are not trained; None if the files have no such list
///     groups           for each optimizer group, its keys in the order of the flat buffer
///     world            the size for which that order holds
///     round_robin, sub_group_size    as in the config; None if the files do not tell
///     alignment        in elements, of each parameter in a flat buffer
///     elastic          whether the state is a list without hyperparameters
///     step_in_group    whether the optimizer counts steps per group
///     scaler_in_state  whether the `loss_scaler` of the checkpoint's state is the optimizer's
///     degrees          with experts: each group's expert-parallel size; `groups` then has the keys of rank 0
///     expert_layers    with experts: the start of their keys, for each layer
///
/// Where tensor-parallel ranks or a pipeline's stages were joined, it has only `stage` and `is_joined`.
#pragma once

#include "formats/format.hpp"

namespace reshard::zero {

inline constexpr std::string_view format_name = "deepspeed";
inline constexpr int64_t native_version = 1;

inline constexpr std::string_view masters_of_stage_3 = "fp32_flat_groups";
inline constexpr std::string_view masters_of_stage_2 = "single_partition_of_fp32_groups";
inline constexpr std::string_view masters_of_fused = "fp32_groups_flat";  ///< Stage 0 in 16 bits.
inline constexpr std::string_view masters_of_unfused = "fp32_groups";     ///< The same, with one tensor per parameter.

inline constexpr Setting sub_group_setting{"sub-group-size", "N",
                                           "the job's sub_group_size, if it is not the source's"};
inline constexpr Setting round_robin_setting{"round-robin", "yes|no", "the job's round_robin_gradients, likewise"};
inline constexpr Setting ep_setting{"ep", "N", "the job's expert-parallel size, likewise"};
inline constexpr Setting stage_setting{"zero-stage", "N",
                                       "1, 2 or 3 (the default), when the source is another framework's"};

/// Reads the files of a tag folder, wherever they lie. Others among them are passed over. `universal` is the folder of
/// a Universal Checkpoint's parameters, or empty.
[[nodiscard]] Checkpoint read_files(Source& source, const SourceFiles& files, const std::string& universal,
                                    const ReadOptions& options);
/// Whether a folder of the source has a model's or an optimizer's file.
[[nodiscard]] bool has_files(Source& source, const std::string& folder);

struct TagFile {
  std::string name;
  std::optional<int> shard;                  ///< None for the one model file of stages 0 to 2.
  std::function<void(FileContent&)> append;  ///< Describes it at the end of a file.
};

/// The files of a tag folder, whose model files hold `state` and, in stage 3, `shard_state`. Without `native` the
/// arrangement is the default.
[[nodiscard]] std::vector<TagFile> tag_files(const Checkpoint& checkpoint, const Value* native, const Value& state,
                                             const std::vector<Value>& shard_state, const Target& target, Notes& notes);

}  // namespace reshard::zero
