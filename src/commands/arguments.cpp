#include "commands/arguments.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "base/text.hpp"

namespace reshard::cli {
namespace {

constexpr size_t help_columns = 110;

const Option* find_option(const std::vector<OptionGroup>& groups, const std::function<bool(const Option&)>& is_it) {
  for (const OptionGroup& group : groups) {
    if (const auto found = std::ranges::find_if(group.options, is_it); found != group.options.end()) return &*found;
  }
  return nullptr;
}

/// Null unless the word is `--name`, `--name=value` or `-x`. An abbreviation could become ambiguous in the next
/// release.
const Option* option_in(const std::vector<OptionGroup>& groups, const std::string& word) {
  return find_option(groups, [&](const Option& option) {
    return word.substr(0, word.find('=')) == "--" + option.name || word == std::string{'-', option.letter};
  });
}

/// `-dtx` stands for `-d -t x`, if `-d` is a flag and `-t` is not.
std::vector<std::string> with_letters_apart(const std::vector<OptionGroup>& groups, std::vector<std::string> words) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const Option* option = option_in(groups, words[i]);
    const Option* first_letter = option_in(groups, words[i].substr(0, 2));
    if (option == nullptr && first_letter != nullptr) {
      option = first_letter;
      const std::string rest = (option->value_name.empty() ? "-" : "") + words[i].substr(2);
      words[i].resize(2);
      words.insert(words.begin() + static_cast<int64_t>(i) + 1, rest);
    }
    if (option != nullptr && !option->value_name.empty() && !contains(words[i], "=")) ++i;
  }
  return words;
}

std::string heading_of(const Option& option) {
  const std::string names =
      option.letter != 0 ? fmt::format("-{} [ --{} ]", option.letter, option.name) : "--" + option.name;
  return fmt::format("  {}{}{}", names, option.value_name.empty() ? "" : " ", option.value_name);
}

}  // namespace

Arguments::Arguments(const std::vector<OptionGroup>& groups, const std::vector<std::string>& typed) {
  const std::vector<std::string> words = with_letters_apart(groups, typed);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      operands_.insert(operands_.end(), word + 1, words.end());
      return;
    }
    if (!word->starts_with('-') || *word == "-") {
      operands_.push_back(*word);
      continue;
    }
    const Option* option = option_in(groups, *word);
    if (option == nullptr) throw usage_error("unrecognised option '{}'; --help-all lists the options", *word);
    const size_t sign = word->find('=');
    if (option->value_name.empty()) {
      if (sign != std::string::npos) throw usage_error("--{} takes no value, found '{}'", option->name, *word);
      values_[option->name].emplace_back();
      continue;
    }
    if (sign != std::string::npos ? word->size() == sign + 1
                                  : word + 1 == words.end() || option_in(groups, word[1]) != nullptr)
      throw usage_error("--{} expects {}, but that is missing", option->name, option->value_name);
    if (has(option->name) && !option->value_name.ends_with("..."))
      throw usage_error("--{} is given twice", option->name);
    values_[option->name].push_back(sign != std::string::npos ? word->substr(sign + 1) : *++word);
  }
}

Arguments::Arguments(const std::vector<OptionGroup>& groups, const std::multimap<std::string, std::string>& options,
                     std::vector<std::string> operands)
    : operands_(std::move(operands)) {
  for (const auto& [name, value] : options) {
    const Option* known = find_option(groups, [&wanted = name](const Option& option) { return option.name == wanted; });
    if (known == nullptr) throw usage_error("there is no option '{}' for this call", name);
    if (known->value_name.empty() != value.empty())
      throw usage_error("--{} expects {}, found '{}'", name, value.empty() ? "a value" : "no value", value);
    if (has(name) && !known->value_name.ends_with("...")) throw usage_error("--{} is given twice", name);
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
  size_t indent = 0;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) indent = std::max(indent, heading_of(option).size() + 1);
  }
  std::string text;
  for (const OptionGroup& group : groups) {
    if (!group.options.empty()) text += fmt::format("\n{}:\n", group.title);
    for (const Option& option : group.options) {
      std::string line = heading_of(option);
      line.resize(indent, ' ');
      for (const std::string& word : split(option.help, ' ')) {
        if (line.size() + word.size() >= help_columns) text += std::exchange(line, std::string(indent, ' ')) + "\n";
        line += " " + word;
      }
      text += line + "\n";
    }
  }
  return text;
}

}  // namespace reshard::cli
