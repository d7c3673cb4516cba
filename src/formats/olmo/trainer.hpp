/// What all of OLMo's layouts have beside their tensors.
#pragma once

#include "pytorch/present_shards.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/shard_set.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::olmo {

/// Takes `config.yaml` along, and the training dtype from it.
void take_config(Source& source, Checkpoint& checkpoint);

/// Reads `train/rank<r>.pt`, if there are any, and returns an entry `rank_files` for DCP's `native`, or None.
Value take_trainer_files(Source& source, Checkpoint& checkpoint, PresentShards* present = nullptr);

/// The state that all ranks share, with whatever OLMo's loader insists on.
[[nodiscard]] Value trainer_state(const Checkpoint& checkpoint, Notes& notes);

/// The optimizer's state dict with `param_names`, which OLMo's loader needs.
[[nodiscard]] Value optimizer_state(const StateDictWriter& writer, const Value& keys = {});

/// Throws unless OLMo can load it: it needs a model, and an optimizer with groups and names.
void check_is_loadable(const Checkpoint& checkpoint);

}  // namespace reshard::olmo
