/// FSDP1's flat parameters, which record neither names nor shapes.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

[[nodiscard]] bool is_flat_parameter(const std::string& name);

/// Replaces each flat parameter, and its optimizer state, with the parameters of its unit. `shapes` is a dict from name
/// to shape in the order of `named_parameters()`, or None, in which case a flat parameter is an error.
void expand_flat_parameters(Checkpoint& checkpoint, const Value& shapes, Catalog& catalog);

}  // namespace reshard
