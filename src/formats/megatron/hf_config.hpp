/// Megatron's `args` and transformers' `config.json`, for the families that both can run.
#pragma once

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// The first setting that none of those families has, as in "swiglu: False".
[[nodiscard]] std::optional<std::string> setting_unknown_to_transformers(const Args& args);

[[nodiscard]] Value config_from(const Args& args, const Checkpoint& checkpoint, int64_t vocabulary);

/// Throws for another family, or a setting that Megatron lacks.
[[nodiscard]] Args args_from(const Value& config, const Checkpoint& checkpoint);

/// Where two configs disagree in something that the shapes of the tensors would not show.
[[nodiscard]] std::optional<std::string> disagreement(const Value& given, const Value& made);

}  // namespace reshard::megatron
