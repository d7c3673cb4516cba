/// JSON to and from `Value`, so that one file alone includes the JSON library.
#pragma once

#include <string>
#include <string_view>

#include "model/value.hpp"

namespace reshard {

/// Keeps the order of keys, and allows a byte-order mark. Throws on malformed text and on a key that is repeated.
[[nodiscard]] Value parse_json(std::string_view text);

/// The same for what Python writes, where `NaN` and `Infinity` may stand for numbers. They become None.
[[nodiscard]] Value parse_python_json(std::string_view text);

enum class JsonStyle : std::uint8_t { compact, indented };

/// What JSON has no type for (NaN, an object) is written as the string that describes it.
[[nodiscard]] std::string to_json(const Value& value, JsonStyle style = JsonStyle::indented);

}  // namespace reshard
