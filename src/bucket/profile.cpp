#include "bucket/profile.hpp"

#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/storage.hpp"

namespace reshard::bucket {

std::map<std::string, Settings> parse_ini(std::string_view text) {
  std::map<std::string, Settings> sections;
  Settings* section = nullptr;
  std::string parent;
  for (const std::string& raw : split(replace_all(text, "\r", "\n"), '\n')) {
    const std::string_view line = trimmed(raw);
    const size_t equals = line.find('=');
    if (line.starts_with('[') && contains(line, "]")) {
      section = &sections[std::string(trimmed(line.substr(1, line.find(']') - 1)))];
      parent.clear();
    } else if (section != nullptr && equals != std::string_view::npos && !contains("#;", line.substr(0, 1))) {
      const std::string name(trimmed(line.substr(0, equals)));
      const std::string_view value = trimmed(line.substr(equals + 1));
      if (!contains(" \t", raw.substr(0, 1))) parent.clear();
      (*section)[parent + name] = value;
      if (parent.empty() && value.empty()) parent = name + ".";
    }
  }
  return sections;
}

Profile::Profile(const std::string& name) : name_(first_of({name, environment("AWS_PROFILE"), "default"})) {
  auto config = parse_ini(text_of_file(first_of({environment("AWS_CONFIG_FILE"), "~/.aws/config"})));
  auto credentials =
      parse_ini(text_of_file(first_of({environment("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"})));
  if (name_ != "default" && !credentials.contains(name_) && !config.contains("profile " + name_))
    throw usage_error("there is no profile '{}' in the AWS config or credentials file", name_);
  settings_ = std::move(credentials[name_]);
  settings_.merge(config["profile " + name_]);
  if (name_ == "default") settings_.merge(config[name_]);
}

std::string Profile::operator[](const std::string& setting) const {
  return settings_.contains(setting) ? settings_.at(setting) : "";
}

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find(choices, false, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

std::string text_of_file(const std::string& path) {
  return read_if_there(local_storage(), path.starts_with("~/") ? environment("HOME") + path.substr(1) : path)
      .value_or("");
}

}  // namespace reshard::bucket
