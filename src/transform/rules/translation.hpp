/// The two directions of a rule's `to`: new names, transposes, row permutations, and fusing or parting.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard {

enum class Direction : std::uint8_t { forward, backward };

/// Tensors that no rule translates stay as they are. A parameter's optimizer state and its place in a group go with it.
void translate(Checkpoint& checkpoint, const Rules& rules, Direction direction, const Catalog& catalog);

}  // namespace reshard
