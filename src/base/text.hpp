/// Numbers, sizes and names as people read and type them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reshard {

/// "512 B", "1.5 GiB".
[[nodiscard]] std::string format_size(std::int64_t bytes);

/// Reads "4096", "64M", "2G" or "1.5GiB" as powers of 1024, and "5GB" as powers of 1000.
[[nodiscard]] std::optional<std::int64_t> parse_size(std::string_view text);

/// Reads a whole string of decimal digits.
[[nodiscard]] std::optional<std::int64_t> parse_count(std::string_view text);

/// "1 file", "3 files".
[[nodiscard]] std::string counted(std::int64_t count, std::string_view noun);

/// "'a', 'b', 'c' and 7 more".
[[nodiscard]] std::string list_some(std::span<const std::string> names, std::size_t most = 3);

/// Spells out control characters and invalid UTF-8, so that text from a checkpoint cannot drive a terminal.
[[nodiscard]] std::string printable(std::string_view text);

/// The same, and so that it stays text in XML or HTML, also inside double quotes.
[[nodiscard]] std::string escape_markup(std::string_view text);

[[nodiscard]] bool is_utf8(std::string_view text);

/// Orders runs of digits by value: "rank2" comes before "rank10".
[[nodiscard]] bool natural_less(std::string_view a, std::string_view b);

[[nodiscard]] std::vector<std::string> split(std::string_view text, char separator);
[[nodiscard]] std::string join(std::span<const std::string> parts, std::string_view separator);
[[nodiscard]] std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Drops a byte-order mark and the white space at both ends, as editors leave them in small text files.
[[nodiscard]] std::string_view trimmed(std::string_view text);

[[nodiscard]] inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Matches a shell pattern (`*`, `?`, `[0-9]`, `+([0-9])`) against the whole of `text`. `*` crosses dots and slashes.
[[nodiscard]] bool matches_glob(std::string_view pattern, const std::string& text);

/// A pattern that matches `text` alone.
[[nodiscard]] std::string escape_glob(std::string_view text);

}  // namespace reshard
