/// A parsed command line. Every fault in it is a usage error that names the option.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/periodic.hpp"

namespace reshard::cli {

struct Option {
  std::string name;
  std::string value_name;  ///< Empty for a flag. An option whose value name ends in "..." may be repeated.
  std::string help;
  char letter = 0;  ///< Its short form, if it has one.
};

struct OptionGroup {
  std::string title;
  std::vector<Option> options;
};

[[nodiscard]] OptionGroup without(OptionGroup group, std::string_view name);

class Arguments {
 public:
  Arguments(const std::vector<OptionGroup>& groups, const std::vector<std::string>& typed);
  /// The same for options that are apart already. A flag has an empty value.
  Arguments(const std::vector<OptionGroup>& groups, const std::multimap<std::string, std::string>& options,
            std::vector<std::string> operands);

  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }
  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::string text(const std::string& name, const std::string& otherwise = "") const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;
  /// A positive whole number.
  [[nodiscard]] std::optional<int> count(const std::string& name) const;
  [[nodiscard]] std::optional<int64_t> size(const std::string& name) const;
  [[nodiscard]] std::optional<int64_t> whole_number(const std::string& name, int64_t least) const;
  /// Finite, and not negative.
  [[nodiscard]] std::optional<double> number(const std::string& name) const;
  /// More than none.
  [[nodiscard]] std::optional<Seconds> seconds(const std::string& name) const;
  /// Whether any operand, or the value of any option, passes the test.
  [[nodiscard]] bool has_value_that(bool (*test)(std::string_view)) const;

  template <class T>
  [[nodiscard]] std::optional<T> choice(const std::string& name,
                                        const std::vector<std::pair<std::string, T>>& choices) const {
    if (!has(name)) return std::nullopt;
    std::vector<std::string> names;
    for (const auto& [word, meaning] : choices) {
      if (word == text(name)) return meaning;
      names.push_back(word);
    }
    refuse_choice(name, names);
  }

 private:
  [[noreturn]] void refuse_choice(const std::string& name, const std::vector<std::string>& names) const;

  std::map<std::string, std::vector<std::string>> values_;
  std::vector<std::string> operands_;
};

[[nodiscard]] std::string describe_options(const std::vector<OptionGroup>& groups);

}  // namespace reshard::cli
