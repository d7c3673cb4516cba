/// Hashes of a checkpoint's tensors that do not depend on its layout. docs/manifest.md specifies the file.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/value.hpp"

namespace reshard {

struct Digest {
  /// From each tensor's key to a dict: its `dtype`, `shape` and `hash`, or for a counter its `value` alone.
  using Entries = std::map<std::string, Value>;

  std::optional<int64_t> step;
  Entries model;
  Entries optimizer;
};

[[nodiscard]] Value to_value(const Digest& digest);
/// Throws on a later version.
[[nodiscard]] Digest parse_digest(std::string_view json);

}  // namespace reshard
