/// The configuration files of the AWS and OCI tools, which Python's configparser defines.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace reshard::bucket {

/// The names are in lower case. Those that are indented under a setting, as under `s3 =`, are named `s3.name`.
using Settings = std::map<std::string, std::string>;

using Sections = std::vector<std::pair<std::string, Settings>>;

/// The sections in their order, each with what `[DEFAULT]` adds to it. Errors name `path`.
[[nodiscard]] Sections parse_ini(std::string_view text, const std::string& path);
/// Empty if there is no such file.
[[nodiscard]] Sections read_ini(const std::string& path);

/// The content of a file that the configuration names. `~/` is the home folder. Empty if there is none.
[[nodiscard]] std::string text_of_file(const std::string& path);

}  // namespace reshard::bucket
