/// Takes a model between the forms that transformers knows it in: in memory, on disk, and as older releases had it.
#pragma once

#include "family/transformers/fit.hpp"
#include "model/checkpoint.hpp"

namespace reshard::family {

/// What `save_pretrained` writes of a model that was made from its config.
[[nodiscard]] Form saved_form(const Architecture& architecture);

/// Renames, stacks and splits the tensors of every part, with their optimizer state. What the architecture has no
/// place for stays as it is. Returns whether anything has changed.
bool change_form(Checkpoint& checkpoint, const Architecture& architecture, const Reading& reading, const Form& wanted,
                 Catalog& catalog);

/// Whether the tensors are a quantised model's, as its config says. Their names and shapes are then the quantiser's.
[[nodiscard]] bool is_quantised(const Value& config, const Fit& fit, const std::vector<Tensor>& model);

/// Undoes a cast for the tensors that transformers keeps in float32.
void spare_float32(Checkpoint& checkpoint, const Fit& fit);

}  // namespace reshard::family
