/// The order of a model's parameters, which safetensors loses and an optimizer's ids count through.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

/// An optimizer without state, whose groups are those that Trainer makes: first what decays, and then the rest.
/// It is empty unless the model is a plain decoder of the table, whose layers are all alike.
[[nodiscard]] Optimizer groups_of_trainer(const Checkpoint& checkpoint, const Catalog& catalog);

}  // namespace reshard::family
