/// The profiles of `~/.aws/config` and `~/.aws/credentials`.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace reshard::bucket {

using Settings = std::map<std::string, std::string>;

/// By section. Indented lines under a setting, as for `s3 =`, are named `s3.name`. Malformed lines are passed over.
[[nodiscard]] std::map<std::string, Settings> parse_ini(std::string_view text);

class Profile {
 public:
  /// An empty name stands for $AWS_PROFILE, or else `default`, which alone need not exist.
  explicit Profile(const std::string& name);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Empty if it is not set.
  [[nodiscard]] std::string operator[](const std::string& setting) const;

 private:
  std::string name_;
  Settings settings_;
};

/// The first that is not empty.
[[nodiscard]] std::string first_of(std::initializer_list<std::string> choices);

/// The content of a file that the configuration names. `~/` is the home folder. Empty if there is none.
[[nodiscard]] std::string text_of_file(const std::string& path);

}  // namespace reshard::bucket
