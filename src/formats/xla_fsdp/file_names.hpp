/// File names are the training script's choice, so they are kept as templates: lists of text and of the numbers
/// ["rank", width] and ["world", width].
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/value.hpp"

namespace reshard::xla_fsdp {

/// The template that gives these names, which are in the order of the ranks.
[[nodiscard]] std::optional<Value> infer_template(const std::vector<std::string>& names);

/// From TorchAcc's patterns, in which the first `*` is the rank and the second the world size.
[[nodiscard]] Value template_of_pattern(const std::string& pattern);

[[nodiscard]] std::string file_name(const Value& name_template, int64_t rank, int64_t world);

/// A glob for the template's names at any world size.
[[nodiscard]] std::string glob_of(const Value& name_template);

/// An entry of `native`'s files, for "model" or "optimizer" under the name that TorchAcc gives it.
[[nodiscard]] Value default_file(const std::string& part);

}  // namespace reshard::xla_fsdp
