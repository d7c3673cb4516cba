#include "commands/arguments.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include "base/text.hpp"

namespace reshard::cli {
namespace {

namespace po = boost::program_options;

constexpr unsigned help_columns = 110;

po::options_description description_of(const std::vector<OptionGroup>& groups) {
  po::options_description all(help_columns);
  for (const OptionGroup& group : groups) {
    po::options_description part(group.title, help_columns);
    for (const Option& option : group.options) {
      const std::string names = option.name == "help" ? "help,h" : option.name;
      if (option.value_name.empty()) {
        part.add_options()(names.c_str(), option.help.c_str());
      } else {
        part.add_options()(names.c_str(), po::value<std::string>()->value_name(option.value_name), option.help.c_str());
      }
    }
    if (!group.options.empty()) all.add(part);
  }
  return all;
}

}  // namespace

Arguments::Arguments(const std::vector<OptionGroup>& groups, const std::vector<std::string>& words) {
  const po::options_description description = description_of(groups);
  // An abbreviation that works today could become ambiguous in the next release.
  constexpr int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    for (const po::option& option : po::command_line_parser(words).options(description).style(style).run().options) {
      if (option.position_key >= 0) {
        operands_.push_back(option.value.front());
        continue;
      }
      const std::string& name = option.string_key;
      if (has(name) && !option.value.empty() && !description.find(name, false).semantic()->name().ends_with("...")) {
        throw usage_error("--{} is given twice", name);
      }
      values_[name].push_back(option.value.empty() ? "" : option.value.front());
    }
  } catch (const po::error& error) {
    throw usage_error("{}; --help lists the options", error.what());
  }
}

Arguments::Arguments(const std::vector<OptionGroup>& groups, const std::multimap<std::string, std::string>& options,
                     std::vector<std::string> operands)
    : operands_(std::move(operands)) {
  std::map<std::string, std::string> value_names;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) value_names.emplace(option.name, option.value_name);
  }
  for (const auto& [name, value] : options) {
    const auto known = value_names.find(name);
    if (known == value_names.end()) throw usage_error("there is no option '{}' for this call", name);
    if (known->second.empty() != value.empty())
      throw usage_error("--{} expects {}, found '{}'", name, value.empty() ? "a value" : "no value", value);
    if (has(name) && !known->second.ends_with("...")) throw usage_error("--{} is given twice", name);
    values_[name].push_back(value);
  }
}

std::string Arguments::text(const std::string& name, const std::string& otherwise) const {
  return has(name) ? values_.at(name).front() : otherwise;
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

std::optional<int> Arguments::count(const std::string& name) const {
  constexpr int64_t most = 1 << 20;
  if (!has(name)) return std::nullopt;
  const int64_t number = parse_count(text(name)).value_or(0);
  if (number < 1 || number > most)
    throw usage_error("--{} expects a number from 1 to {}, found '{}'", name, most, text(name));
  return static_cast<int>(number);
}

std::optional<int64_t> Arguments::size(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const std::optional<int64_t> bytes = parse_size(text(name));
  if (bytes.value_or(0) <= 0)
    throw usage_error("--{} expects a size such as 64M, 2G or 1.5GiB, found '{}'", name, text(name));
  return bytes;
}

std::optional<int64_t> Arguments::whole_number(const std::string& name, int64_t least) const {
  if (!has(name)) return std::nullopt;
  const std::optional<int64_t> found = parse_count(text(name));
  if (found < least)
    throw usage_error("--{} expects a whole number of at least {}, found '{}'", name, least, text(name));
  return found;
}

std::optional<double> Arguments::number(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const std::string_view digits = values_.at(name).front();
  double found = -1;
  if (std::from_chars(digits.begin(), digits.end(), found).ptr != digits.end() || !std::isfinite(found) || found < 0)
    throw usage_error("--{} expects a number that is not negative, found '{}'", name, digits);
  return found;
}

std::optional<Seconds> Arguments::seconds(const std::string& name) const {
  const std::optional<double> found = number(name);
  if (found == 0 || found > 1e9) throw usage_error("--{} expects a time in seconds, found '{}'", name, text(name));
  return found ? std::optional(Seconds(*found)) : std::nullopt;
}

bool Arguments::has_value_that(bool (*test)(std::string_view)) const {
  return std::ranges::any_of(operands_, test) || std::ranges::any_of(values_, [&](const auto& option) {
           return !option.first.ends_with("-url") && std::ranges::any_of(option.second, test);
         });
}

OptionGroup without(OptionGroup group, std::string_view name) {
  std::erase_if(group.options, [&](const Option& option) { return option.name == name; });
  return group;
}

void Arguments::refuse_choice(const std::string& name, const std::vector<std::string>& names) const {
  throw usage_error("--{} expects one of {}; found '{}'", name, join(names, ", "), text(name));
}

std::string describe_options(const std::vector<OptionGroup>& groups) {
  std::ostringstream text;
  text << description_of(groups);
  return text.str();
}

}  // namespace reshard::cli
