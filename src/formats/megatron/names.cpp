#include "formats/megatron/names.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "family/rule_sets.hpp"
#include "formats/megatron/megatron.hpp"

namespace reshard::megatron {
namespace {

constexpr std::string_view experts_prefix = "mlp.experts.";
constexpr std::string_view local_experts_prefix = "mlp.experts.local_experts.";

/// Takes `<prefix><number>.` from the front.
std::optional<int64_t> take_number(std::string& text, std::string_view prefix) {
  const size_t dot = text.starts_with(prefix) ? text.find('.', prefix.size()) : std::string::npos;
  if (dot == std::string::npos) return std::nullopt;
  const std::optional<int64_t> number = parse_count(std::string_view(text).substr(prefix.size(), dot - prefix.size()));
  if (!number || *number > INT32_MAX) return std::nullopt;
  text.erase(0, dot + 1);
  return number;
}

std::string with_other_norms(const std::string& name, bool to_fused) {
  static const Rules rules = family::rules_for(Value::dict({{"fused_norms", true}}), {format_name});
  if (!contains(name, "norm") || is_extra_state(name)) return name;
  for (const Rule& rule : rules.all()) {
    if (rule.to.empty()) continue;
    const Pattern& local = rule.match.front();
    const Pattern& fused = rule.to.front();
    if (const auto captures = (to_fused ? local : fused).match(name)) return (to_fused ? fused : local).fill(*captures);
  }
  return name;
}

/// The shapes tell it whatever the activation is called, and without `args`.
bool is_gated(const std::vector<const Tensor*>& model) {
  const auto up = std::ranges::find_if(model, [](const Tensor* t) { return t->name.ends_with("linear_fc1.weight"); });
  if (up == model.end()) return false;
  const auto down = std::ranges::find(model, replace_all((*up)->name, "fc1", "fc2"), &Tensor::name);
  return down != model.end() && (*up)->shape.size() == 2 && (*down)->shape.size() == 2 &&
         (*up)->shape[0] - (*down)->shape[1] == (*down)->shape[1];
}

Value config_for_rules(const Args& args, const std::vector<const Tensor*>& model) {
  Value config = args.all.shallow_copy();
  config.set("gated", is_gated(model));
  config.set("fused_norms", args.has_fused_norms());
  return config;
}

}  // namespace

Name Name::parse(const std::string& text) {
  Name name{.rest = text};
  name.layer = take_number(name.rest, layers_prefix);
  if (!name.layer || !name.rest.starts_with(experts_prefix)) return name;
  name.expert = take_number(name.rest, local_experts_prefix);
  if (!name.expert && matches_glob("mlp.experts.linear_fc[12].@(weight|bias)+([0-9])", name.rest)) {
    const size_t digits = name.rest.find_last_not_of("0123456789") + 1;
    name.expert = std::min<int64_t>(parse_count(name.rest.substr(digits)).value_or(INT32_MAX), INT32_MAX);
    name.rest = name.rest.substr(experts_prefix.size(), digits - experts_prefix.size());
  }
  return name;
}

std::string Name::text(bool is_grouped) const {
  if (!layer) return rest;
  if (!expert) return fmt::format("{}{}.{}", layers_prefix, *layer, rest);
  if (!is_grouped) return fmt::format("{}{}.{}{}.{}", layers_prefix, *layer, local_experts_prefix, *expert, rest);
  return fmt::format("{}{}.{}{}{}", layers_prefix, *layer, experts_prefix, rest,
                     is_extra_state(rest) ? "" : std::to_string(*expert));
}

void add_tied_output(Checkpoint& checkpoint, const Args& args) {
  const TensorIndex index(checkpoint.main().tensors);
  if (index.find(output_name) != nullptr || index.find(embedding_name) == nullptr || args.is_set(untie_key)) return;
  Tensor alias = *index.find(embedding_name);
  alias.tied_to = std::exchange(alias.name, output_name);
  checkpoint.main().tensors.push_back(std::move(alias));
}

bool is_extra_state(std::string_view key) { return contains(key, "_extra_state"); }

bool is_parameter(const std::string& name) { return !name.ends_with(".expert_bias"); }

std::string with_local_norms(const std::string& key) { return with_other_norms(key, false); }

std::string with_fused_norms(const std::string& name) { return with_other_norms(name, true); }

Scheme::Scheme(const Args& args, const std::vector<const Tensor*>& model, const Value& own_rules)
    : rules_(family::rules_for(config_for_rules(args, model), {own_rules})),
      has_fused_norms_(args.has_fused_norms()),
      is_grouped_(args.is_set("moe_grouped_gemm")) {
  own_count_ = rules_.all().size();
  family::add_rules(rules_, {format_name});
  for (const Tensor* tensor : model) {
    if (const Name name = Name::parse(tensor->name); name.expert) expert_layers_.insert(name.layer.value_or(0));
  }
}

bool Scheme::fuses(const Name& name) const {
  return has_fused_norms_ && !(has_experts(name) && name.rest.starts_with("pre_mlp_layernorm."));
}

std::optional<std::vector<size_t>> Scheme::module_order(const std::vector<std::string>& names) const {
  const std::span built_in = std::span(rules_.all()).subspan(own_count_);
  const auto rule_for = [&](const std::string& name) {
    return std::ranges::find_if(built_in, [&](const Rule& rule) { return rule.matches(name); });
  };
  std::vector<std::array<int64_t, 5>> places;
  for (const std::string& text : names) {
    const auto rule = rule_for(text);
    if (rule == built_in.end()) return std::nullopt;
    const Name name = Name::parse(text);
    const int64_t layer = name.layer.value_or(rule->stage == "first" ? -1 : INT64_MAX);
    const int64_t expert = name.expert.value_or(0);
    const int64_t linear = name.expert && name.rest.starts_with("linear_fc2") ? 1 : 0;
    places.push_back({layer, rule->order, is_grouped_ ? linear : expert, is_grouped_ ? expert : linear,
                      text.ends_with("bias") ? 1 : 0});
  }
  std::vector<size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) -> auto& { return places[i]; });
  return order;
}

}  // namespace reshard::megatron
