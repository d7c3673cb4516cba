/// AI2's OLMo. A step's folder has `config.yaml`, and one of these layouts:
///
///     olmo-legacy   rank<r>.pt: the whole tree, with ShardedTensor or DTensor leaves
///     olmo-local    metadata.yaml, {model,optim,train}/rank<r>.pt: each rank's slice of FSDP's flat parameters
///     olmo-core     {model,optim}/metadata.json and rank_<r>.safetensors, train/rank<r>.pt: flat ranges (OLMo-core
///     0.1);
///                   or DCP in model_and_optim/, and train/rank<r>.pt (`torch_new`, and OLMo-core from 1.0 on)
///     olmo          model.pt, optim.pt, train.pt: unsharded
///
/// The trainer's state is equal on all ranks, apart from `rng`.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::olmo {

[[nodiscard]] std::optional<Checkpoint> read_legacy(Source& source, const ReadOptions& options);
[[nodiscard]] std::optional<Checkpoint> read_local(Source& source, const ReadOptions& options);
[[nodiscard]] std::optional<Checkpoint> read_core(Source& source, const ReadOptions& options);
[[nodiscard]] std::optional<Checkpoint> read_unsharded(Source& source, const ReadOptions& options);

[[nodiscard]] Layout lay_out_legacy(const Checkpoint& checkpoint, const Target& target);
[[nodiscard]] Layout lay_out_unsharded(const Checkpoint& checkpoint, const Target& target);

inline constexpr std::array unsharded_settings{
    Setting{"safe-tensors", "", "write the model and the optimizer as OLMo's kind of safetensors"}};

/// What OLMo's `unshard.py` writes. It has the same setting.
extern const Format unshard_output;

[[nodiscard]] inline std::optional<RunPointers> unsharded_pointers(const std::string& folder_name,
                                                                   std::span<const std::string> /*files*/) {
  return RunPointers{{{"latest-unsharded", folder_name, true}}};
}

}  // namespace reshard::olmo
