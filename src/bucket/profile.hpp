/// The profiles of `~/.aws/config` and `~/.aws/credentials`.
#pragma once

#include "bucket/ini.hpp"

namespace reshard::bucket {

class Profile {
 public:
  /// An empty name stands for the environment's, or else `default`, which alone need not exist.
  explicit Profile(const std::string& name);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Empty if it is not set. The credentials file goes before the config file.
  [[nodiscard]] std::string operator[](const std::string& setting) const;
  /// Whether the variable, or else the setting, is true.
  [[nodiscard]] bool is_on(const char* variable, const std::string& setting) const;
  /// A key, its secret and its token must all come from one of these two.
  [[nodiscard]] const Settings& in_credentials_file() const { return in_credentials_file_; }
  [[nodiscard]] const Settings& in_config_file() const { return in_config_file_; }

  /// Whether endpoints may come from the environment and the files.
  [[nodiscard]] bool allows_endpoints() const {
    return !is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls");
  }
  /// What the files name as the endpoint of "s3" or "sts". Empty for none.
  [[nodiscard]] std::string endpoint_of(const std::string& service) const;
  /// The region that the environment or the profile names, or empty.
  [[nodiscard]] std::string region() const;

 private:
  std::string name_;
  Settings in_credentials_file_;
  Settings in_config_file_;
  std::map<std::string, Settings> services_;
};

/// The first that is not empty.
[[nodiscard]] std::string first_of(std::initializer_list<std::string> choices);

/// Empty if it is not set.
[[nodiscard]] std::string setting_in(const Settings& settings, const std::string& name);

}  // namespace reshard::bucket
