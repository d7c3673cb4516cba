#include "commands/console.hpp"

#include <algorithm>

namespace reshard::cli {

Lines table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  Lines lines;
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}", row[i], std::max<size_t>(widths[i], 1));
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

}  // namespace reshard::cli
