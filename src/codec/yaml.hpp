/// YAML as a `Value`, so that one file alone includes the YAML library.
#pragma once

#include <string_view>

#include "model/value.hpp"

namespace reshard {

/// Plain scalars become booleans and numbers where they read as such. Tags are ignored. Throws on malformed text.
[[nodiscard]] Value parse_yaml(std::string_view text);

/// `changes` has scalars by dotted path. Those that the text lacks are passed over, and all else stays as it is
/// written. Throws unless their maps are in block style, as PyYAML saves them.
[[nodiscard]] std::string edit_yaml(std::string_view text, const Value& changes);

}  // namespace reshard
