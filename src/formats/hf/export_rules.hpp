/// Models whose training code has its own names, and that transformers knows under others.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::hf {

/// Applies the built-in rules that fit the checkpoint, if any do. For OLMo, Megatron and Meta, makes a config.json if
/// there is none.
void translate_for_transformers(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient);

}  // namespace reshard::hf
