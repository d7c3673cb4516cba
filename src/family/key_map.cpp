#include "family/key_map.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/config.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

std::string in_full(const Value& value) {
  return value.is_dict() || value.is_sequence() ? to_json(value, JsonStyle::compact) : describe(value);
}

Value value_for(const Value& entry, const Value& facts) {
  if (entry.is_text()) {
    if (const std::optional<int64_t> size = find_size(entry, facts); size && *size <= INT32_MAX) return *size;
    const std::string first = split(entry.as_text(), '|').front();
    throw input_error("expected a positive number for {}, found {}", first, describe(facts.get(first)));
  }
  if (!entry.is_dict()) return entry;
  if (entry.has("map")) return map_keys(entry.at("map"), facts);
  Value value = entry.get("value");
  for (const std::string& key :
       entry.has("from") ? split(entry.at("from").as_text(), '|') : std::vector<std::string>()) {
    if (value.is_none()) value = facts.get(key);
  }
  if (const auto size = entry.has("size") ? find_size(entry.at("size"), facts) : std::nullopt) value = *size;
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
    if (entry.has("if") && !is_set(facts.get(entry.at("if")))) continue;
    const Value value = value_for(entry, facts);
    if (!value.is_none() || entry.get("optional") != true) result.set(key, value);
  }
  return result;
}

Value config_from(const Family& family, Dialect dialect, const Value& facts) {
  Value config = Value::dict({{"architectures", Value::list({family.data.at("class")})}, {"model_type", family.name}});
  const Value own = family.in(dialect);
  Value mapped = map_keys(own.at("config"), facts);
  if (own.has("outer_config"))
    mapped = with_entries(map_keys(own.at("outer_config"), facts), {{"text_config", mapped}});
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

std::optional<std::string> unknown_setting(const Value& dialect, const Value& settings) {
  const auto is_in = [&](const char* list, const std::string& key) {
    const std::vector<std::string> globs = dialect.has(list) ? dialect.at(list).as_texts() : std::vector<std::string>();
    return std::ranges::any_of(globs, [&](const std::string& glob) { return matches_glob(glob, key); });
  };
  for (const auto& [key, value] : settings.entries()) {
    if (!key.is_text() || !is_set(value) || dialect.at("needs").has(key) || dialect.get("settings").has(key)) continue;
    if (is_in("may_matter", key.as_text()) && !is_in("harmless", key.as_text()) && !is_in("understood", key.as_text()))
      return fmt::format("{}: {}", key.as_text(), describe(value));
  }
  return std::nullopt;
}

std::optional<std::string> disagreement(const Value& dialect, const Value& given, const Value& made) {
  const Value theirs = normalised_config(given);
  const Value ours = normalised_config(made);
  for (const auto& entry : dialect.at("must_agree").entries()) {
    const Value& key = entry.first;
    if (ours.has(key) && !are_equal(theirs.get(key), ours.at(key)))
      return fmt::format("{} is {}, but the job had {}", key.as_text(), in_full(theirs.get(key)),
                         in_full(ours.at(key)));
  }
  return std::nullopt;
}

Value with_defaults(const Value& dialect, const Value& settings) {
  Value all = settings.shallow_copy();
  for (const auto& [key, value] : Family::entries_of(dialect.get("defaults"))) {
    if (all.get(key).is_none()) all.set(key, value);
  }
  return all;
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
