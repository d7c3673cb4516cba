#include "transform/rules/rules.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard {
namespace {

constexpr int64_t latest_rules_version = 2;

bool is_axis(const Value& value) {
  return value.is_integer() && value.as_integer() >= 0 && value.as_integer() < int64_t{max_ndim};
}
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
  int64_t since_version = 1;
};

constexpr std::array<Field, 16> fields{{
    {"match", "a name, which may have stars", [](const Value& v) { return is_name(v) || is_list_of<is_name>(v); }},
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
    {"steps", "a list of steps", [](const Value& v) { return v.is_sequence(); }, 2},
    {"order", "a whole number", [](const Value& v) { return v.is_integer(); }, 2},
}};

void check_fields(const Value& entry, int64_t version) {
  for (const auto& [key, value] : entry.entries()) {
    const auto* field =
        std::ranges::find_if(fields, [&, &name = key](const Field& known) { return name == known.key; });
    if (field == fields.end()) throw input_error("has the unknown field {}", describe(key));
    if (field->since_version > version)
      throw input_error("has the field {}, which needs \"version\": {}", describe(key), field->since_version);
    if (!field->accepts(value))
      throw input_error("expects {} for {}, found {}", field->expected, describe(key), describe(value));
  }
  if (!entry.has("match")) throw input_error("has no 'match'");
  if (entry.at("match").is_sequence() && (!entry.has("steps") || entry.has("split")))
    throw input_error(
        "has a list for 'match', so it needs 'steps' that concatenate those tensors, and any 'split' must go in other "
        "rules");
  for (const char* key : {"groups", "join", "transpose", "rotary"}) {
    if (entry.has("steps") && entry.has(key)) throw input_error("has both 'steps' and '{}'; write that as a step", key);
  }
}

std::vector<Pattern> patterns_in(const Value& names, int64_t version) {
  std::vector<Pattern> patterns;
  if (names.is_none()) return patterns;
  for (const std::string& name : names.is_text() ? std::vector{names.as_text()} : names.as_texts())
    patterns.emplace_back(name, version > 1);
  return patterns;
}

/// The fields of version 1 are a fixed list of steps.
std::vector<RuleStep> steps_of_fields(const Value& entry, const Rule& rule) {
  using enum RuleStep::Kind;
  if (rule.to.size() > 1 && rule.to.size() != rule.parts.size())
    throw input_error("has {} names in 'to', but {}", rule.to.size(), counted(std::ssize(rule.parts), "part"));
  if (entry.has("groups") && (rule.to.size() < 2 || !rule.split.is_none()))
    throw input_error("has 'groups', so it needs a list for 'to', and any 'split' must go in another rule");
  std::vector<RuleStep> steps;
  if (rule.to.size() > 1)
    steps.push_back({split, false, rule.axis(), to_hole, rule.parts, entry.has("groups") ? entry.at("groups") : 1});
  if (entry.has("rotary")) steps.push_back({.kind = rotary, .count = entry.at("rotary")});
  if (entry.get("transpose") == true) steps.push_back({.kind = permute, .order = {1, 0}});
  return steps;
}

/// Each name must follow from those on the other side, in both directions.
void check_holes(const Rule& rule) {
  const auto holes_of = [&](const std::vector<Pattern>& patterns, const char* list_hole) {
    std::set<std::string> holes = patterns.front().holes();
    for (const Pattern& pattern : patterns) {
      if (pattern.stars() != rule.match.front().stars())
        throw input_error("must have as many stars in 'to' as in 'match'");
      if (pattern.holes() != holes) throw input_error("must have the same holes in all the names of a list");
    }
    if (patterns.size() > 1) holes.insert(list_hole);
    return holes;
  };
  std::set<std::string> holes = holes_of(rule.match, match_hole);
  bool fits = true;
  for (const RuleStep& step : rule.steps) {
    if (step.only_to) fits = fits && holes.contains(to_hole);
    if (step.joins()) fits = fits && holes.erase(step.hole) == 1;
    if (step.separates()) fits = fits && holes.insert(step.hole).second;
  }
  if (holes != holes_of(rule.to, to_hole) || !fits) {
    throw input_error(
        "has names that its steps do not lead to: a list in 'match' needs one concatenate, a list in 'to' needs one "
        "split, a hole that is only in 'match' needs one stack, and a hole that is only in 'to' needs one unstack");
  }
}

Rule parse_rule(const Value& entry, int64_t version, const std::string& set) {
  check_fields(entry, version);
  Rule rule{.match = patterns_in(entry.at("match"), version),
            .split = entry.get("split"),
            .blocks = entry.get("blocks"),
            .stage = entry.get("stage"),
            .padded = entry.get("padded") == true,
            .order = entry.has("order") ? entry.at("order").as_integer() : 0,
            .to = patterns_in(entry.get("to"), version),
            .join = entry.get("join"),
            .drop = entry.get("drop") == true};
  rule.label = fmt::format("{}: {}", set, rule.match.front().text());
  if (entry.has("remainder")) rule.remainder = entry.at("remainder").as_text();
  if (entry.has("parts")) rule.parts = entry.at("parts").items();
  if (entry.has("steps")) {
    for (const Value& step : entry.at("steps").items())
      rule.steps.push_back(parse_step(step, rule.match.size(), rule.to.size()));
  } else {
    rule.steps = steps_of_fields(entry, rule);
  }
  if (rule.to.empty() && !rule.steps.empty()) rule.to = {rule.match.front()};
  if (!rule.to.empty()) check_holes(rule);
  if (rule.split.is_none() && !rule.translates()) throw input_error("does nothing; give it 'split', 'to' or 'drop'");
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

Rules& Rules::add(const Value& file, const std::string& name) {
  if (file.is_none()) return *this;
  const Value version = file.get("version");
  if (version != 1 && version != latest_rules_version)
    throw input_error("expected rules with \"version\": 1 or {}, found {}; a later version needs a later reshard",
                      latest_rules_version, describe(version));
  size_t number = 0;
  for (const Value& entry : file.at("rules").items()) {
    ++number;
    try {
      rules_.push_back(parse_rule(entry, version.as_integer(), name));
    } catch (const Error& error) {
      throw input_error("rule {} {}", number, error.problem());
    }
    const auto holds = [&](const Value::Entry& condition) { return config_.get(condition.first) == condition.second; };
    if (entry.has("if") && !std::ranges::all_of(entry.at("if").entries(), holds)) rules_.pop_back();
  }
  return *this;
}

Rules Rules::matching(const std::vector<std::string>& names) const {
  Rules chosen(config_);
  std::ranges::copy_if(rules_, std::back_inserter(chosen.rules_), [&](const Rule& rule) {
    return std::ranges::any_of(names, [&](const std::string& name) { return rule.matches(name); });
  });
  return chosen;
}

const Rule* Rules::find_placing(const std::string& name) const {
  const auto found =
      std::ranges::find_if(rules_, [&](const Rule& rule) { return !rule.split.is_none() && rule.matches(name); });
  return found == rules_.end() ? nullptr : &*found;
}

const Rule& Rules::placing(const Tensor& tensor) const {
  if (const Rule* found = find_placing(tensor.name)) return *found;
  static const Rule for_scalars{.label = "scalars", .split = "replicated"};
  if (tensor.shape.empty() && tensor.slot.empty()) return for_scalars;
  throw input_error(
      R"(no rule says how '{}' of shape {} is split over the tensor-parallel ranks; give --rules a file with {{"version": 1, "rules": [{{"match": {}, "split": 0}}]}}, where 0 is the axis, or "replicated", or "first")",
      tensor.name, to_string(tensor.shape), to_json(pattern_for(tensor.name)));
}

int64_t Rules::size(const Value& number_or_key) const { return size_from(number_or_key, config_); }

std::vector<Tensor> Rules::parts_of(const Tensor& tensor, const Rule& rule) const {
  if (rule.parts.empty()) return {tensor};
  return fused_parts(tensor, rule.axis(), rule.parts, 1, config_, rule.label);
}

}  // namespace reshard
