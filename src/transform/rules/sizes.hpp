/// A size, as rules and families write it: a positive number, a key of the model's config, a sum of products or
/// quotients of those such as `2*heads*head_dim+heads`, or several such sizes with `|` between them, of which the first
/// that is known counts.
#pragma once

#include <optional>

#include "model/value.hpp"

namespace reshard {

[[nodiscard]] bool is_size(const Value& value);
/// Nothing if the config lacks a positive number for it.
[[nodiscard]] std::optional<int64_t> find_size(const Value& size, const Value& config);
/// The same, but that is an error.
[[nodiscard]] int64_t size_from(const Value& size, const Value& config);

}  // namespace reshard
