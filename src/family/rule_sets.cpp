#include "family/rule_sets.hpp"

#include <algorithm>

#include "codec/json.hpp"
#include "family/built_in.hpp"

namespace reshard::family {

bool is_rule_set(std::string_view name) { return std::ranges::count(built_in_rule_sets(), name, &BuiltIn::name) != 0; }

std::string_view rule_set(std::string_view name) {
  return std::ranges::find(built_in_rule_sets(), name, &BuiltIn::name)->json;
}

void add_rules(Rules& rules, const std::vector<Value>& files) {
  for (const Value& file : files) {
    if (file.is_text() && is_rule_set(file.as_text())) {
      rules.add(parse_json(rule_set(file.as_text())), file.as_text());
    } else {
      rules.add(file);
    }
  }
}

Rules rules_for(const Value& config, const std::vector<Value>& files) {
  Rules rules(config);
  add_rules(rules, files);
  return rules;
}

}  // namespace reshard::family
