/// The `args` of the job that will load the output.
#pragma once

#include "formats/format.hpp"
#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// The source's, changed as the settings ask. Throws a usage error, which lists those that would do, if a size does not
/// divide the model.
[[nodiscard]] Args new_args(const Checkpoint& checkpoint, const Target& target, bool is_legacy);

/// The value of a setting that must be one of `choices`, or else `otherwise`.
[[nodiscard]] Value choice(const Target& target, std::string_view setting, const std::vector<std::string>& choices,
                           const Value& otherwise);

}  // namespace reshard::megatron
