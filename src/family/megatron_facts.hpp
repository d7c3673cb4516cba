/// What a family's maps cannot work out from Megatron's `args` or from a config alone.
#pragma once

#include <set>

#include "model/checkpoint.hpp"

namespace reshard::family {

/// The layers that have a tensor whose name ends so.
[[nodiscard]] std::set<int64_t> layers_with(const Checkpoint& checkpoint, const std::string& rest,
                                            const char* stack = "decoder");

/// The `args` of a checkpoint that has Megatron's names, and more.
[[nodiscard]] Value facts_of_args(const Value& args, const Checkpoint& checkpoint);
/// The same for its config.
[[nodiscard]] Value facts_for_args(const Value& config, const Checkpoint& checkpoint);

/// What a config says itself, without defaults, in the terms of a family's "config_needs".
[[nodiscard]] Value stated_facts(const Value& config);

/// The `args` for the config's `rope_scaling`. Throws if Megatron has no such scaling.
[[nodiscard]] Value rotary_args(const Value& scaling, bool is_latent);
/// The reverse. Throws if transformers has no such scaling.
[[nodiscard]] Value rope_scaling_of_args(const Value& args);

}  // namespace reshard::family
