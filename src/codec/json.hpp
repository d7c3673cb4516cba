/// JSON to and from `Value`, so that one file alone includes the JSON library.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "model/value.hpp"

namespace reshard {

/// Keeps the order of keys, and allows a byte-order mark. Throws on malformed text and on a key that is repeated.
[[nodiscard]] Value parse_json(std::string_view text);

using TakeEntry = std::function<void(const std::string& key, const Value& value)>;
/// The same, but the entries of one large dict go to `take` as they are read, and are not kept or checked for repeats.
/// That dict is the one under `key` of the document, or the document itself if `key` is empty.
Value parse_json_entries(std::string_view text, std::string_view key, const TakeEntry& take);

/// The same for what Python writes, where `NaN` and `Infinity` may stand for numbers. They become None.
[[nodiscard]] Value parse_python_json(std::string_view text);

/// The same document, as Python may write it, with each text under a key replaced by what `edit` returns for the two.
/// All its other bytes stay.
[[nodiscard]] std::string edit_json_texts(
    std::string_view document, const std::function<std::string(const std::string& key, const std::string& text)>& edit);

/// The document as `edit` changes its tree, in which `NaN` and `Infinity` are texts for the while.
[[nodiscard]] std::string edit_python_json(std::string_view document, const std::function<Value(const Value&)>& edit);

enum class JsonStyle : std::uint8_t { compact, indented };

/// What JSON has no type for (NaN, an object) is written as the string that describes it.
[[nodiscard]] std::string to_json(const Value& value, JsonStyle style = JsonStyle::indented);

}  // namespace reshard
