/// The models of OLMo's first trainer, which its `config.yaml` describes.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

inline constexpr const char* olmo_telltale = "transformer.blocks.0.att_proj.weight";

/// Makes a config.json from config.yaml if there is none.
void from_olmo(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient);

}  // namespace reshard::family
