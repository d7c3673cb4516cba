#include "bucket/ini.hpp"

#include <sstream>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/property_tree/ini_parser.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/storage.hpp"

namespace reshard::bucket {
namespace {

/// Boost's parser knows neither colons nor nesting, minds the case of names, and leaves out an empty section. Each line
/// here becomes two, of which the second keeps a section from being empty.
std::string in_plain_ini(std::string_view text) {
  std::string plain;
  std::string parent;
  size_t parent_indent = 0;
  for (const std::string& raw : split(replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n"), '\n')) {
    const std::string_view line = trimmed(raw);
    const size_t end = line.find_first_of("=:");
    if (line.starts_with('[')) parent.clear();
    if (end == std::string_view::npos || contains("[#;", line.substr(0, 1))) {
      plain += fmt::format("{}\n{}\n", line, line.starts_with('[') ? ".=" : "");
      continue;
    }
    const size_t indent = raw.find_first_not_of(" \t");
    if (indent <= parent_indent) parent.clear();
    const std::string name = boost::to_lower_copy(std::string(trimmed(line.substr(0, end))), std::locale::classic());
    const std::string_view value = trimmed(line.substr(end + 1));
    plain += fmt::format("{}{}={}\n\n", parent, name, value);
    if (parent.empty() && value.empty()) std::tie(parent, parent_indent) = std::pair(name + ".", indent);
  }
  return plain;
}

}  // namespace

Sections parse_ini(std::string_view text, const std::string& path) {
  std::istringstream plain(in_plain_ini(text));
  boost::property_tree::ptree tree;
  try {
    boost::property_tree::read_ini(plain, tree);
  } catch (const boost::property_tree::ini_parser_error& error) {
    throw Error(ErrorKind::usage, path,
                fmt::format("expected a new '[section]' or 'name = value' in line {} ({}); mend that line",
                            (error.line() + 1) / 2, error.message()));
  }
  Sections sections;
  Settings defaults;
  for (const auto& [section, settings] : tree) {
    if (settings.empty())
      throw Error(ErrorKind::usage, path,
                  "expected a '[section]' before the first setting; add one, such as [default]");
    Settings& own = sections.emplace_back(section, Settings()).second;
    for (const auto& [name, value] : settings) own[name] = value.data();
    if (section == "DEFAULT") defaults = own;
  }
  for (auto& entry : sections) entry.second.insert(defaults.begin(), defaults.end());
  return sections;
}

Sections read_ini(const std::string& path) { return parse_ini(text_of_file(path), path); }

std::string text_of_file(const std::string& path) {
  return read_if_there(local_storage(), path.starts_with("~/") ? environment("HOME") + path.substr(1) : path)
      .value_or("");
}

}  // namespace reshard::bucket
