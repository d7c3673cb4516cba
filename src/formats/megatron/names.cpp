#include "formats/megatron/names.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/rule_sets.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/towers.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::megatron {
namespace {

constexpr std::string_view mtp_prefix = "mtp.layers.";
constexpr std::string_view inner_prefix = "mtp_model_layer.";
constexpr std::string_view older_inner_prefix = "transformer_layer.";
constexpr std::string_view blocks_prefix = "layers.";
constexpr std::string_view bare_convolution = "mixer.conv1d_";
constexpr std::string_view experts_prefix = "mlp.experts.";
constexpr std::string_view local_experts_prefix = "mlp.experts.local_experts.";

Name with_other_norms(Name name, bool to_fused, bool is_latent) {
  static const auto rules_if = [](bool latent) {
    return family::rules_for(Value::dict({{"fused_norms", true}, {"latent", latent}}), {format_name});
  };
  static const std::array rules{rules_if(false), rules_if(true)};
  if (!name.layer || name.expert || !contains(name.rest, "norm") || is_extra_state(name.rest)) return name;
  const std::string text = Name{.layer = 0, .rest = name.rest}.text();
  for (const Rule& rule : rules.at(is_latent ? 1 : 0).all()) {
    if (rule.to.empty()) continue;
    const Pattern& local = rule.match.front();
    const Pattern& fused = rule.to.front();
    if (const auto captures = (to_fused ? local : fused).match(text))
      name.rest = Name::parse((to_fused ? fused : local).fill(*captures)).rest;
  }
  return name;
}

bool is_latent(const std::vector<const Tensor*>& model) {
  return std::ranges::any_of(model, [](const Tensor* tensor) { return contains(tensor->name, ".linear_kv_up_proj."); });
}

/// The shapes tell it whatever the activation is called, and without `args`.
bool is_gated(const std::vector<const Tensor*>& model) {
  const auto up = std::ranges::find_if(
      model, [](const Tensor* t) { return t->name.ends_with("linear_fc1.weight") && !is_of_tower(t->name); });
  if (up == model.end()) return false;
  const auto down = std::ranges::find(model, replace_all((*up)->name, "fc1", "fc2"), &Tensor::name);
  return down != model.end() && (*up)->shape.size() == 2 && (*down)->shape.size() == 2 &&
         (*up)->shape[0] - (*down)->shape[1] == (*down)->shape[1];
}

/// Other kinds of layers have the same names, so only the length proves which parts a projection has.
bool has_projection(const std::vector<const Tensor*>& model, std::string_view ending, const Value& size,
                    const Args& args) {
  const std::optional<int64_t> rows = find_size(size, args.all);
  const auto is_one = [&](const Tensor* tensor) { return tensor->name.ends_with(ending); };
  const auto differs = [&](const Tensor* tensor) {
    return is_one(tensor) &&
           (tensor->shape.empty() || (tensor->shape[0] != rows && tensor->shape[0] * args.count(tp_key, 1) != rows));
  };
  return std::ranges::any_of(model, is_one) && std::ranges::none_of(model, differs);
}

std::string layer_of(const Name& name) {
  return Name{.layer = name.layer, .stack = name.stack, .block = name.block}.text();
}

/// The first number in it, or 0.
int64_t number_in(const std::string& name) {
  for (const std::string& word : split(name, '.')) {
    if (const std::optional<int64_t> number = parse_count(word)) return *number;
  }
  return 0;
}

Value config_for_rules(const Args& args, const std::vector<const Tensor*>& model) {
  Value config = args.all.shallow_copy();
  config.set("gated", is_gated(model));
  config.set("fused_norms", args.has_fused_norms());
  config.set("latent", is_latent(model));
  config.set("tower", std::ranges::any_of(model, [](const Tensor* tensor) {
               return tensor->name == family::megatron_tower || tensor->name == family::megatron_plain_tower;
             }));
  config.set("delta_net",
             has_projection(model, ".self_attention.in_proj.weight",
                            "2*linear_num_key_heads*linear_key_head_dim+2*linear_num_value_heads*linear_value_head_dim"
                            "+2*linear_num_value_heads",
                            args));
  if (const auto heads = find_size("mamba_num_heads|2*hidden_size/mamba_head_dim", config))
    config.set("mamba_num_heads", *heads);
  config.set("mamba",
             has_projection(model, ".mixer.in_proj.weight",
                            "2*mamba_num_heads*mamba_head_dim+2*mamba_num_groups*mamba_state_dim+mamba_num_heads",
                            Args{config}));
  // From 0.19 on, which brought this setting, Mamba's convolution is no module of its own.
  config.set("bare_convolution", args.all.has("mamba_training_ssm_states_dtype"));
  return config;
}

}  // namespace

std::optional<int64_t> take_number(std::string& text, std::string_view prefix) {
  const size_t dot = text.starts_with(prefix) ? text.find('.', prefix.size()) : std::string::npos;
  if (dot == std::string::npos) return std::nullopt;
  const std::optional<int64_t> number = parse_count(std::string_view(text).substr(prefix.size(), dot - prefix.size()));
  if (!number || *number > INT32_MAX) return std::nullopt;
  text.erase(0, dot + 1);
  return number;
}

Name Name::parse(const std::string& text) {
  Name name{.rest = text};
  name.layer = take_number(name.rest, layers_prefix);
  if (!name.layer) name.layer = take_number(name.rest, mtp_prefix);
  if (name.layer && text.starts_with(mtp_prefix)) {
    const bool is_inner = name.rest.starts_with(inner_prefix) || name.rest.starts_with(older_inner_prefix);
    if (is_inner) name.rest.erase(0, name.rest.find('.') + 1);
    if (is_inner) name.block = take_number(name.rest, blocks_prefix);
    name.stack = is_inner ? Stack::inner_mtp : Stack::mtp;
  }
  if (name.layer && name.rest.starts_with(bare_convolution)) name.rest[bare_convolution.size() - 1] = '.';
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
  std::string start = fmt::format("{}{}.{}", is_of_mtp() ? mtp_prefix : layers_prefix, *layer,
                                  stack == Stack::inner_mtp ? inner_prefix : "");
  if (block) start += fmt::format("{}{}.", blocks_prefix, *block);
  if (!expert) return start + rest;
  if (!is_grouped) return fmt::format("{}{}{}.{}", start, local_experts_prefix, *expert, rest);
  return fmt::format("{}{}{}{}", start, experts_prefix, rest, is_extra_state(rest) ? "" : std::to_string(*expert));
}

std::string with_older_mtp(const std::string& name) {
  return name.starts_with(mtp_prefix) && !Name::parse(name).block ? replace_all(name, inner_prefix, older_inner_prefix)
                                                                  : name;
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

std::string with_local_norms(const std::string& key) {
  if (!contains(key, ".layer_norm_")) return key;
  return with_other_norms(with_other_norms(Name::parse(key), false, false), false, true).text();
}

Scheme::Scheme(const Args& args, const std::vector<const Tensor*>& model, const Value& own_rules)
    : rules_(family::rules_for(config_for_rules(args, model), {own_rules})),
      has_fused_norms_(args.has_fused_norms()),
      is_latent_(rules_.config().at("latent").as_bool()),
      is_grouped_(args.has_grouped_experts()) {
  own_count_ = rules_.all().size();
  family::add_rules(rules_, {format_name});
  if (has_tower()) family::add_rules(rules_, {"megatron-towers"});
  // The layers inside those of multi-token prediction are cut as the decoder's are.
  for (const char* block : {"", "layers.*."}) {
    const std::string inner = fmt::format("{}*.{}{}", mtp_prefix, inner_prefix, block);
    rules_.add(parse_json(replace_all(family::rule_set(format_name), "decoder.layers.*.", inner)),
               std::string(format_name));
  }
  for (const Tensor* tensor : model) {
    if (const Name name = Name::parse(tensor->name); name.expert) expert_layers_.insert(layer_of(name));
    for (const std::string_view stack : tower_stacks) {
      if (tensor->name.starts_with(stack))
        stack_lengths_[stack] = std::max(length_of(stack), number_in(tensor->name) + 1);
    }
  }
}

int64_t Scheme::length_of(std::string_view stack) const {
  return stack_lengths_.contains(stack) ? stack_lengths_.at(stack) : 0;
}

Name Scheme::in_job(const Name& name) const {
  if (name.rest.starts_with("mixer.conv1d.") && rules_.config().at("bare_convolution") == true) {
    Name bare = name;
    bare.rest[bare_convolution.size() - 1] = '_';
    return bare;
  }
  const bool is_before_experts = name.rest.starts_with("pre_mlp_layernorm.") && expert_layers_.contains(layer_of(name));
  return has_fused_norms_ && !is_before_experts ? with_other_norms(name, true, is_latent_) : name;
}

/// Local layers are saved under the fused names, even those that Transformer Engine does not fuse. With latent
/// attention they keep their own.
Name Scheme::in_dist(const Name& name) const {
  if (name.rest.starts_with("mixer.")) return name;
  return has_fused_norms_ || is_latent_ ? in_job(name) : with_other_norms(name, true, false);
}

std::optional<std::vector<size_t>> Scheme::module_order(const std::vector<std::string>& names) const {
  const std::span built_in = std::span(rules_.all()).subspan(own_count_);
  const auto rule_for = [&](const std::string& name) {
    return std::ranges::find_if(built_in, [&](const Rule& rule) { return rule.matches(name); });
  };
  std::vector<std::array<int64_t, 7>> places;
  for (const std::string& text : names) {
    const auto rule = rule_for(text);
    if (rule == built_in.end()) return std::nullopt;
    const int64_t bias = text.ends_with("bias") ? 1 : 0;
    if (is_of_tower(text)) {
      // Each list of modules has a hundred of its own.
      places.push_back({-1, rule->order / 100, number_in(text), rule->order, bias});
      continue;
    }
    const Name name = Name::parse(text);
    const int64_t block =
        name.block.value_or(name.stack == Name::Stack::mtp && name.rest.starts_with("final_") ? INT64_MAX : 0);
    const int64_t layer = name.layer.value_or(rule->stage == "first" ? -1 : INT64_MAX);
    const int64_t after_decoder = name.is_of_mtp() || text == output_name ? 1 : 0;
    const int64_t expert = name.expert.value_or(0);
    const int64_t linear = name.expert && name.rest.starts_with("linear_fc2") ? 1 : 0;
    places.push_back(
        {after_decoder, layer, block, rule->order, is_grouped_ ? linear : expert, is_grouped_ ? expert : linear, bias});
  }
  std::vector<size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) -> auto& { return places[i]; });
  return order;
}

}  // namespace reshard::megatron
