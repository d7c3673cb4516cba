/// The two directions of a rule's `to`: new names, and the steps that lead to them. It works on every part.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard {

enum class Direction : std::uint8_t { forward, backward };

/// Tensors that no rule translates stay as they are. A parameter's optimizer state and its place in a group go with it.
void translate(Checkpoint& checkpoint, const Rules& rules, Direction direction, Catalog& catalog);

}  // namespace reshard
