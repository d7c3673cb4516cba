#include "family/key_map.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

Value value_for(const Value& entry, const Value& facts) {
  if (entry.is_text()) {
    if (const std::optional<int64_t> size = find_size(entry, facts); size && *size <= INT32_MAX) return *size;
    const std::string first = split(entry.as_text(), '|').front();
    throw input_error("expected a positive number for {}, found {}", first, describe(facts.get(first)));
  }
  if (!entry.is_dict()) return entry;
  Value value = entry.get("value");
  for (const std::string& key :
       entry.has("from") ? split(entry.at("from").as_text(), '|') : std::vector<std::string>()) {
    if (value.is_none()) value = facts.get(key);
  }
  if (value.is_none()) value = entry.get("or");
  if (entry.get("as") == "real") return value.as_number();
  if (entry.get("as") == "flag") return is_set(value);
  if (entry.get("as") == "opposite") return !is_set(value);
  return value;
}

}  // namespace

Value map_keys(const Value& map, const Value& facts) {
  Value result = Value::dict();
  for (const auto& [key, entry] : map.entries()) {
    const Value value = value_for(entry, facts);
    if (!value.is_none() || entry.get("optional") != true) result.set(key, value);
  }
  return result;
}

Value config_from(const Family& family, Dialect dialect, const Value& facts) {
  Value config = Value::dict({{"architectures", Value::list({family.data.at("class")})}, {"model_type", family.name}});
  const Value mapped = map_keys(family.in(dialect).at("config"), facts);
  for (const auto& [key, value] : mapped.entries()) config.set(key, value);
  return config;
}

Value settings_from(const Family& family, Dialect dialect, const Value& facts, std::string_view framework) {
  if (const auto setting = unmet_need(family.in(dialect).get("config_needs"), facts))
    throw input_error("its config has '{}', which {} lacks", *setting, framework);
  return map_keys(family.in(dialect).at("settings"), facts);
}

std::optional<std::string> unmet_need(const Value& needs, const Value& facts) {
  for (const auto& [key, allowed] : Family::entries_of(needs)) {
    const Value found = facts.get(key);
    const auto is_allowed = [&, &values = allowed](const Value& one) {
      return std::ranges::any_of(values.items(), [&](const Value& value) { return are_equal(value, one); });
    };
    if (!found.is_none() && !std::ranges::all_of(found.is_sequence() ? found.items() : std::vector{found}, is_allowed))
      return fmt::format("{}: {}", key.as_text(), describe(found));
  }
  return std::nullopt;
}

bool are_equal(const Value& a, const Value& b) {
  return a.is_number() && b.is_number() ? a.as_number() == b.as_number() : a == b;
}

Value with_entries(const Value& dict, std::initializer_list<Value::Entry> more) {
  Value result = dict.shallow_copy();
  for (const auto& [key, value] : more) result.set(key, value);
  return result;
}

}  // namespace reshard::family
