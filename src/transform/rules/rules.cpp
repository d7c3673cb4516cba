#include "transform/rules/rules.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "transform/naming.hpp"
#include "transform/reshape.hpp"

namespace reshard {
namespace {

constexpr int64_t rules_version = 1;

struct BuiltIn {
  std::string_view name;
  std::string_view json;
};

constexpr std::array built_in{
#include <built_in_rules.inc>
};

bool is_axis(const Value& value) {
  return value.is_integer() && value.as_integer() >= 0 && value.as_integer() < int64_t{max_ndim};
}
bool is_size(const Value& value) { return value.is_text() || (value.is_integer() && value.as_integer() > 0); }
bool is_flag(const Value& value) { return value.kind() == Value::Kind::boolean; }

template <bool (*is_item)(const Value&)>
bool is_list_of(const Value& value) {
  return value.is_sequence() && !value.empty() && std::ranges::all_of(value.items(), is_item);
}

bool is_name(const Value& value) {
  return value.is_text() && !value.as_text().empty() && !contains(value.as_text(), "=");
}

struct Field {
  const char* key;
  const char* expected;
  bool (*accepts)(const Value&);
};

constexpr std::array<Field, 14> fields{{
    {"match", "a name, which may have stars", is_name},
    {"split", R"(an axis, "replicated" or "first")",
     [](const Value& v) { return is_axis(v) || v == "replicated" || v == "first"; }},
    {"blocks", "a number or a key of the config", is_size},
    {"remainder", R"("last", "first" or "none")",
     [](const Value& v) { return v == "last" || v == "first" || v == "none"; }},
    {"parts", "a list of numbers or keys of the config", is_list_of<is_size>},
    {"groups", "a number or a key of the config", is_size},
    {"stage", R"("first" or "last")", [](const Value& v) { return v == "first" || v == "last"; }},
    {"padded", "true or false", is_flag},
    {"to", "a name, or a list with one for each part",
     [](const Value& v) { return is_name(v) || is_list_of<is_name>(v); }},
    {"join", "an axis", is_axis},
    {"transpose", "true or false", is_flag},
    {"rotary", "a number or a key of the config", is_size},
    {"drop", "true or false", is_flag},
    {"if", "keys of the config with their values", [](const Value& v) { return v.is_dict(); }},
}};

Rule parse_rule(const Value& entry, const std::string& set, size_t number) {
  for (const auto& [key, value] : entry.entries()) {
    const auto* field =
        std::ranges::find_if(fields, [&, &name = key](const Field& known) { return name == known.key; });
    if (field == fields.end()) throw input_error("rule {} has the unknown field {}", number, describe(key));
    if (!field->accepts(value))
      throw input_error("rule {} expects {} for {}, found {}", number, field->expected, describe(key), describe(value));
  }
  if (!entry.has("match")) throw input_error("rule {} has no 'match'", number);
  Rule rule{.match = entry.at("match").as_text(),
            .split = entry.get("split"),
            .blocks = entry.get("blocks"),
            .groups = entry.get("groups"),
            .stage = entry.get("stage"),
            .padded = entry.get("padded") == true,
            .join = entry.get("join"),
            .transpose = entry.get("transpose") == true,
            .rotary = entry.get("rotary"),
            .drop = entry.get("drop") == true};
  rule.label = fmt::format("{}: {}", set, rule.match);
  if (entry.has("remainder")) rule.remainder = entry.at("remainder").as_text();
  if (entry.has("parts")) rule.parts = entry.at("parts").items();
  if (entry.has("to"))
    rule.to = entry.at("to").is_text() ? std::vector{entry.at("to").as_text()} : entry.at("to").as_texts();
  if (rule.to.empty() && (rule.transpose || !rule.rotary.is_none())) rule.to = {rule.match};
  const auto has_other_stars = [&](const std::string& name) {
    return std::ranges::count(name, '*') != std::ranges::count(rule.match, '*');
  };
  if (std::ranges::any_of(rule.to, has_other_stars))
    throw input_error("rule {} must have as many stars in 'to' as in 'match'", number);
  if (rule.to.size() > 1 && rule.to.size() != rule.parts.size())
    throw input_error("rule {} has {} names in 'to', but {} parts", number, rule.to.size(), rule.parts.size());
  if (!rule.groups.is_none() && (rule.to.size() < 2 || !rule.split.is_none()))
    throw input_error("rule {} has 'groups', which needs a list for 'to', and leaves 'split' to another rule", number);
  if (rule.split.is_none() && !rule.translates())
    throw input_error("rule {} does nothing; give it 'split', 'to' or 'drop'", number);
  return rule;
}

/// The name with stars for its numbers, which are those of layers.
std::string pattern_for(const std::string& name) {
  std::vector<std::string> components = split(name, '.');
  std::ranges::replace_if(
      components, [](const std::string& component) { return parse_count(component).has_value(); }, "*");
  return join(components, ".");
}

}  // namespace

bool Rule::matches(const std::string& name) const { return translated(name, match, match).has_value(); }

bool is_built_in_rule_set(std::string_view name) {
  return std::ranges::find(built_in, name, &BuiltIn::name) != built_in.end();
}

Rules& Rules::add(const Value& file_or_name) {
  if (file_or_name.is_none()) return *this;
  const bool is_named = file_or_name.is_text() && is_built_in_rule_set(file_or_name.as_text());
  const Value file =
      is_named ? parse_json(std::ranges::find(built_in, file_or_name.as_text(), &BuiltIn::name)->json) : file_or_name;
  if (file.get("version") != rules_version)
    throw input_error("expected rules with \"version\": {}, found {}; a later version needs a later reshard",
                      rules_version, describe(file.get("version")));
  size_t number = 0;
  for (const Value& entry : file.at("rules").items()) {
    Rule rule = parse_rule(entry, is_named ? file_or_name.as_text() : "own", ++number);
    const auto holds = [&](const Value::Entry& condition) { return config_.get(condition.first) == condition.second; };
    if (!entry.has("if") || std::ranges::all_of(entry.at("if").entries(), holds)) rules_.push_back(std::move(rule));
  }
  return *this;
}

const Rule* Rules::find_placing(const std::string& name) const {
  const auto found =
      std::ranges::find_if(rules_, [&](const Rule& rule) { return !rule.split.is_none() && rule.matches(name); });
  return found == rules_.end() ? nullptr : &*found;
}

const Rule& Rules::placing(const Tensor& tensor) const {
  if (const Rule* found = find_placing(tensor.name)) return *found;
  throw input_error(
      R"(no rule says how '{}' of shape {} is split over the tensor-parallel ranks; give --rules a file with {{"version": 1, "rules": [{{"match": {}, "split": 0}}]}}, where 0 is the axis, or "replicated", or "first")",
      tensor.name, to_string(tensor.shape), to_json(pattern_for(tensor.name)));
}

const Rule* Rules::translating(const std::string& name) const {
  const auto found =
      std::ranges::find_if(rules_, [&](const Rule& rule) { return rule.translates() && rule.matches(name); });
  return found == rules_.end() ? nullptr : &*found;
}

int64_t Rules::size(const Value& number_or_key) const {
  Value value = number_or_key;
  if (number_or_key.is_text()) {
    for (const std::string& key : split(number_or_key.as_text(), '|')) {
      if (!value.is_integer()) value = config_.get(key);
    }
  }
  if (value.is_integer() && value.as_integer() > 0) return value.as_integer();
  throw input_error(
      "a rule needs {} from config.json, which is not there; put that file beside the source, or write the number",
      describe(number_or_key));
}

std::vector<Tensor> Rules::parts_of(const Tensor& tensor, const Rule& rule) const {
  if (rule.parts.empty()) return {tensor};
  int64_t total = 0;
  for (const Value& part : rule.parts) total = checked_add(total, size(part));
  const int64_t groups = rule.groups.is_none() ? 1 : size(rule.groups);
  const int64_t length = rule.axis() < tensor.shape.size() ? tensor.shape[rule.axis()] : 1;
  std::vector<Tensor> parts;
  int64_t first = 0;
  for (const Value& part : rule.parts) {
    const int64_t scaled = checked_multiply(length / groups, size(part));
    if (scaled % total != 0 || length % groups != 0 || (groups > 1 && length == 0))
      throw input_error("'{}' has the shape {}, which does not divide into the parts of the rule {}", tensor.key(),
                        to_string(tensor.shape), rule.label);
    std::vector<Tensor> runs;
    for (int64_t group = 0; group < groups; ++group)
      runs.push_back(slice(tensor, rule.axis(), group * (length / groups) + first, scaled / total));
    parts.push_back(concatenate(runs, rule.axis()));
    first += scaled / total;
  }
  return parts;
}

}  // namespace reshard
