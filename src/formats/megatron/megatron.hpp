/// Megatron-LM. `latest_checkpointed_iteration.txt` names a folder, `iter_<7 digits>` or `release`, in one of three
/// layouts:
///
///     mp_rank_<tp>[_<pp>][_<ep>]/model_optim_rng.pt    legacy: one rank's slices, with its own numbers for layers
///     mp_rank_<tp>[_<pp>][_<ep>]/distrib_optim.pt      the flat buffers of the distributed optimizer
///
///     metadata.json, common.pt, and a DCP folder        torch_dist: whole tensors, stacked over layers and experts
///
///     a DCP folder alone                                fsdp_dtensor: whole tensors under the modules' names
///
/// nemo.hpp describes the folder of NeMo 2, and run_files.hpp the files that may lie beside the tensors.
///
/// The checkpoint's names are those of a job on one rank with local layers, and its values are the master weights. Its
/// `native` has
///
///     args             the attributes of the job's `args`; empty if the files have none
///     layout           "legacy", "dist", "dist-flat", "fsdp" or "nemo"
///     nemo_context     the bytes of each file in NeMo's `context/`
///     has_args         false if `args` only stand for `run_config`, and are not saved
///     run_config       the bytes of that file, if there is one
///     train_state      likewise its `file`, and the `counts` in that
///     tokenizer_files  the side files that lay in `tokenizer/`
///     release          whether the folder is `release`
///     optimizer        "plain", "distributed" or None
///     step_in_group    whether the plain optimizer counts steps per group
///     stock_order      false if the files have shown that the modules are not in the order of Megatron's GPT
///     numbered_layers  true if the files have shown that torch_dist does not stack the layers
///     rng_shape        the grid of ranks that `shard_state` counts through
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::megatron {

inline constexpr std::string_view format_name = "megatron";
inline constexpr int64_t native_version = 1;

inline constexpr std::string_view tracker_name = "latest_checkpointed_iteration.txt";
inline constexpr std::string_view rank_file_name = "model_optim_rng.pt";
inline constexpr std::string_view flat_file_name = "distrib_optim.pt";
inline constexpr std::string_view common_name = "common.pt";
inline constexpr std::string_view backend_name = "metadata.json";

/// Megatron keeps these among its `args`. They tell how far the run has come, so they are in the checkpoint's state
/// too.
inline constexpr std::array sample_counters{"consumed_train_samples", "skipped_train_samples",
                                            "consumed_valid_samples"};

inline constexpr std::array settings{
    Setting{"tp", "N", "the tensor-parallel size"},
    Setting{"pp", "N", "the number of pipeline stages"},
    Setting{"ep", "N", "the expert-parallel size"},
    Setting{"vpp", "N", "the number of virtual stages in each stage"},
    Setting{"first-stage-layers", "N", "the layers of the first stage, if it has not its even share"},
    Setting{"last-stage-layers", "N", "the layers of the last stage, if it has not its even share"},
    Setting{"layout", "NAME", "legacy, dist, dist-flat, fsdp or nemo; by default the source's"},
    Setting{"vocab-size", "N", "the tokenizer's size, if the source does not record it"},
    Setting{"model-class", "NAME", "the job's model: gpt or hybrid"},
    Setting{"transformer-impl", "NAME", "the job's layers: transformer_engine or local"},
    Setting{"grouped-gemm", "yes|no", "the job's moe_grouped_gemm"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// Gives the checkpoint the new job's `args` and padding, and parts the weights from their
/// masters.
void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

/// For an iteration's folder: the tracker file.
[[nodiscard]] std::optional<RunPointers> run_pointers(const std::string& folder_name,
                                                      std::span<const std::string> files);

}  // namespace reshard::megatron
