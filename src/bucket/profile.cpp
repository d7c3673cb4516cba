#include "bucket/profile.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard::bucket {

Profile::Profile(const std::string& name)
    : name_(first_of({name, environment("AWS_DEFAULT_PROFILE"), environment("AWS_PROFILE"), "default"})) {
  bool is_known = name_ == "default";
  for (auto& [section, settings] :
       read_ini(first_of({environment("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"}))) {
    if (section != name_) continue;
    in_credentials_file_ = std::move(settings);
    is_known = true;
  }
  for (auto& [section, settings] : read_ini(first_of({environment("AWS_CONFIG_FILE"), "~/.aws/config"}))) {
    std::vector<std::string> words;
    attempt([&] { words = split_command(section == "default" ? "profile default" : section); });
    if (words.size() == 2 && words[0] == "services") services_[words[1]] = settings;
    if (words.size() != 2 || words[0] != "profile" || words[1] != name_) continue;
    in_config_file_ = std::move(settings);
    is_known = true;
  }
  if (!is_known) throw usage_error("there is no profile '{}' in the AWS config or credentials file", name_);
}

std::string Profile::operator[](const std::string& setting) const {
  return first_of({setting_in(in_credentials_file_, setting), setting_in(in_config_file_, setting)});
}

bool Profile::is_on(const char* variable, const std::string& setting) const {
  return matches_glob("[Tt][Rr][Uu][Ee]", first_of({environment(variable), (*this)[setting]}));
}

std::string Profile::endpoint_of(const std::string& service) const {
  const std::string section = (*this)["services"];
  if (!section.empty() && !services_.contains(section))
    throw usage_error("the profile '{}' names the services '{}', but the AWS config file has no such section", name_,
                      section);
  return first_of({section.empty() ? "" : setting_in(services_.at(section), service + ".endpoint_url"),
                   (*this)["endpoint_url"], (*this)[service + ".endpoint_url"]});
}

std::string Profile::region() const {
  return first_of({environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"), (*this)["region"]});
}

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find(choices, false, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

std::string setting_in(const Settings& settings, const std::string& name) {
  return settings.contains(name) ? settings.at(name) : "";
}

}  // namespace reshard::bucket
