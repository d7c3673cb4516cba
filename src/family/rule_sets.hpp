/// The rules that come with reshard, by the names that `--rules` takes.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard::family {

[[nodiscard]] bool is_rule_set(std::string_view name);
/// The text of one.
[[nodiscard]] std::string_view rule_set(std::string_view name);
/// Each of `files` is a parsed file, the name of a built-in set, or None.
void add_rules(Rules& rules, const std::vector<Value>& files);
[[nodiscard]] Rules rules_for(const Value& config, const std::vector<Value>& files);

}  // namespace reshard::family
