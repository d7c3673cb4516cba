/// YAML as a `Value`, so that one file alone includes the YAML library.
#pragma once

#include <string_view>

#include "model/value.hpp"

namespace reshard {

/// Plain scalars become booleans and numbers where they read as such. Tags are ignored. Throws on malformed text.
[[nodiscard]] Value parse_yaml(std::string_view text);

}  // namespace reshard
