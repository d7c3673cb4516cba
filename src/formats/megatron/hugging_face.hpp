/// Between Megatron's names and those of transformers, by the rules `megatron-hf`.
#pragma once

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// Cuts the vocabulary's padding, and makes a config.json from the `args` if there is none.
void translate_for_transformers(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient);

/// Returns the `args` that the checkpoint's config.json stands for. Names that are Megatron's already stay.
[[nodiscard]] Args translate_from_transformers(Checkpoint& checkpoint, const Catalog& catalog);

}  // namespace reshard::megatron
