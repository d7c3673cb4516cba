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

extern const Format legacy_format;
extern const Format local_format;
extern const Format core_format;
extern const Format unsharded_format;
/// What OLMo's `unshard.py` writes. It has the settings of the unsharded format.
extern const Format unshard_output;

}  // namespace reshard::olmo
