/// Paths as plain strings with `/` between their parts.
#pragma once

#include <string>
#include <string_view>

namespace reshard {

[[nodiscard]] std::string join_path(std::string_view folder, std::string_view name);
/// The folder that holds `path`; empty for a bare name.
[[nodiscard]] std::string parent_of(std::string_view path);
[[nodiscard]] std::string base_name(std::string_view path);
[[nodiscard]] std::string without_trailing_slashes(std::string_view path);

/// Whether a name from a checkpoint stays inside its folder: it is relative, and has no `..`, `.` or empty part.
[[nodiscard]] bool stays_inside(std::string_view name);

}  // namespace reshard
