/// The models of OLMo-core, whose `config.json` is the experiment's and not one of transformers.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

inline constexpr const char* olmo_core_telltale = "blocks.0.attention.w_q.weight";

/// Puts the experiment's settings among the checkpoint's facts, before another config takes the place of its own.
void keep_experiment(Checkpoint& checkpoint, const Catalog& catalog);

/// Makes transformers' config from those settings if there is none.
void from_olmo_core(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient);

}  // namespace reshard::family
