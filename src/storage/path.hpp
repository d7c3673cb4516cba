/// Paths as plain strings with `/` between their parts.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reshard {

/// The end of the name of a folder in which an output grows.
inline constexpr std::string_view staging_suffix = ".reshard-partial";

/// Whether it starts as `s3://` does, with any scheme.
[[nodiscard]] bool is_url(std::string_view path);
/// "s3://bucket", "/", or empty for a relative path.
[[nodiscard]] std::string root_of(std::string_view path);
/// What follows `folder` and its slash in `path`; nothing if `path` does not lie under it.
[[nodiscard]] std::optional<std::string> path_under(std::string_view folder, std::string_view path);

[[nodiscard]] std::string join_path(std::string_view folder, std::string_view name);
/// The folder that holds `path`; empty for a bare name. A root is its own parent.
[[nodiscard]] std::string parent_of(std::string_view path);
[[nodiscard]] std::string base_name(std::string_view path);
[[nodiscard]] std::string without_trailing_slashes(std::string_view path);

/// Without `.`, `..` and empty parts, by its text alone.
[[nodiscard]] std::string normalised_path(std::string_view path);

/// Whether a name from a checkpoint stays inside its folder: it is relative, and has no `..`, `.` or empty part.
[[nodiscard]] bool stays_inside(std::string_view name);

}  // namespace reshard
