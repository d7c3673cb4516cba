#include "family/family.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/built_in.hpp"
#include "family/rule_sets.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

/// As in a JSON merge patch (RFC 7386): objects are merged, null removes a key, and anything else replaces.
Value patched(const Value& base, const Value& patch) {
  if (!patch.is_dict()) return patch;
  Value result = base.is_dict() ? base.shallow_copy() : Value::dict();
  for (const auto& [key, value] : patch.entries()) {
    if (value.is_none()) {
      result = result.without({key.as_text()});
    } else {
      result.set(key, patched(result.get(key), value));
    }
  }
  return result;
}

/// None if there is none.
Value file_of(std::string_view name) {
  const auto file = std::ranges::find(built_in_families(), name, &BuiltIn::name);
  return file == built_in_families().end() ? Value() : parse_json(file->json);
}

Value data_of(std::string_view name) {
  Value own = file_of(name);
  if (!own.has("extends")) return own;
  Value base = data_of(own.at("extends").as_text());
  ensure(!base.is_none(), fmt::format("the family that {} extends to have a file", name));
  for (const std::string& trait : own.has("with") ? own.at("with").as_texts() : std::vector<std::string>())
    base = patched(base, file_of(trait));
  return patched(base, own);
}

/// How many conditions there are, or -1 unless all hold.
int64_t fit_of(const Value& when, const Value& settings) {
  const auto holds = [&](const Value::Entry& condition) {
    const Value found = settings.get(condition.first);
    return condition.second == (condition.second.kind() == Value::Kind::boolean ? Value(is_set(found)) : found);
  };
  return when.is_dict() && std::ranges::all_of(when.entries(), holds) ? std::ssize(when.entries()) : -1;
}

}  // namespace

std::string_view name_of(Dialect dialect) {
  constexpr std::array names{"hub", "megatron", "torchtitan", "meta", "olmo", "olmo-core", "smp", "maxtext"};
  return names.at(static_cast<size_t>(dialect));
}

Family Family::of(const Value& config) {
  const Value type = config.get("model_type");
  const Value data = type.is_text() ? data_of(type.as_text()) : Value();
  return data.has("class") ? Family{type.as_text(), data} : Family{"any", data_of("any")};
}

std::vector<Family> Family::all_with(Dialect dialect) {
  std::vector<Family> all;
  for (const BuiltIn& file : built_in_families()) {
    Family family{std::string(file.name), data_of(file.name)};
    if (family.data.has("class") && family.has(dialect)) all.push_back(std::move(family));
  }
  return all;
}

Family Family::for_settings(Dialect dialect, const Value& settings, const Value& config) {
  return std::ranges::max(all_with(dialect), {}, [&](const Family& family) {
    return std::tuple(fit_of(family.in(dialect).get("when"), settings), config.get("model_type") == family.name,
                      !family.in(dialect).has("only_by_config"));
  });
}

Rules Family::rules(Dialect dialect, const Value& config) const {
  const Value settings = in(dialect);
  Value own = Value::list();
  for (const auto& entry : entries_of(settings.get("more_rules"))) {
    for (const Value& rule : entry.second.items()) own.push_back(rule);
  }
  std::vector<std::pair<std::string, std::string>> files;  // Their names and texts.
  for (const Value& item : settings.at("rules").items()) {
    if (item.is_text()) {
      files.emplace_back(item.as_text(), rule_set(item.as_text()));
    } else {
      own.push_back(item);
    }
  }
  files.emplace(files.begin(), name, to_json(Value::dict({{"version", 2}, {"rules", own}})));
  Rules rules(completed(config));
  const Value once = Value::dict({{"", Value::dict()}});
  for (const auto& copy : entries_of(settings.has("copies") ? settings.at("copies") : once)) {
    for (auto [label, text] : files) {
      for (const auto& [start, other] : copy.second.entries())
        text = replace_all(text, '"' + start.as_text(), '"' + other.as_text());
      rules.add(parse_json(text), label);
    }
  }
  return rules;
}

Value Family::completed(const Value& config) const {
  Value all = Value::dict();
  for (const Value& layer :
       {data.get("defaults"), has(Dialect::megatron) ? flat_config(config) : config, data.get("fixed")}) {
    for (const auto& [key, value] : entries_of(layer)) all.set(key, value);
  }
  for (const auto& [key, size] : entries("sizes")) {
    const std::optional<int64_t> number = find_size(size, all);
    all.set(key, number ? Value(*number) : Value());
  }
  return all;
}

Value text_config_of(const Value& config) {
  return config.get("text_config").is_dict() ? config.at("text_config") : config;
}

Value flat_config(const Value& config) {
  if (!config.get("text_config").is_dict() && !config.get("vision_config").is_dict()) return config;
  Value flat = config.shallow_copy();
  for (const auto& [key, value] : Family::entries_of(text_config_of(config))) {
    if (key != "model_type" && (key != "tie_word_embeddings" || !config.has(key))) flat.set(key, value);
  }
  for (const auto& [key, value] : Family::entries_of(config.get("vision_config")))
    flat.set("vision_config." + key.as_text(), value);
  return flat;
}

bool is_set(const Value& value) {
  return !value.empty() && value != false && (!value.is_number() || value.as_number() != 0);
}

}  // namespace reshard::family
