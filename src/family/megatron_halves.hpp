/// Megatron's hybrid model can be a GPT too. Each of the GPT's layers is then two: its attention, and its MLP.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

/// A letter for each layer in a `stack` of a hybrid model, as in Megatron's pattern.
[[nodiscard]] std::string letters_of_layers(const Checkpoint& checkpoint, const char* stack = "decoder");

/// Whether it is a hybrid model whose layers all come in such pairs.
[[nodiscard]] bool has_half_layers(const Checkpoint& checkpoint);
/// These two rename the tensors, and return the `args` of the other model, with an even pipeline.
[[nodiscard]] Value join_half_layers(Checkpoint& checkpoint, const Value& args);
[[nodiscard]] Value split_into_half_layers(Checkpoint& checkpoint, const Value& args);

}  // namespace reshard::family
