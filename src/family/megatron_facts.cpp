#include "family/megatron_facts.hpp"

#include <cmath>
#include <set>

#include "codec/torch_writer.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/megatron.hpp"
#include "family/megatron_halves.hpp"
#include "family/translation.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

const Tensor* tensor_named(const Checkpoint& checkpoint, std::string_view name) {
  const auto found = std::ranges::find(checkpoint.main().tensors, name, &Tensor::name);
  return found == checkpoint.main().tensors.end() ? nullptr : &*found;
}

/// Nothing for a model without an output layer.
std::optional<bool> is_output_tied(const Checkpoint& checkpoint) {
  const Tensor* output = tensor_named(checkpoint, megatron_output);
  return output == nullptr ? std::nullopt : std::optional(!output->tied_to.empty());
}

bool norms_all_heads(const Value& args, const Checkpoint& checkpoint) {
  const Tensor* norm = tensor_named(checkpoint, "decoder.layers.0.self_attention.q_layernorm.weight");
  return norm != nullptr && !is_set(args.get("multi_latent_attention")) && args.get("num_attention_heads") != 1 &&
         norm->count() == find_size("num_attention_heads*kv_channels|hidden_size", args);
}

Value expert_layers(const Checkpoint& checkpoint) {
  const std::set<int64_t> sparse = layers_with(checkpoint, "mlp.router.weight");
  const std::set<int64_t> dense = layers_with(checkpoint, "mlp.linear_fc2.weight");
  if (dense.empty()) return 1;
  Value flags = Value::list();
  for (int64_t layer = 0; layer < std::ssize(sparse) + std::ssize(dense); ++layer)
    flags.push_back(sparse.contains(layer) ? 1 : 0);
  return flags;
}

Value layer_types_of_args(const Value& args) {
  const Value pattern = args.get("interleaved_attn_pattern");
  const Value skips = args.get("window_attn_skip_freq");
  if (!pattern.empty() && pattern.item(0).is_text()) return Value::list(pattern.items());
  return layer_types(find_size("num_layers", args).value_or(0), [&](int64_t layer) {
    if (args.get("window_size").is_none()) return false;
    if (!pattern.empty()) {
      const int64_t local = pattern.item(0).as_integer();
      return layer % std::max<int64_t>(checked_add(local, pattern.item(1).as_integer()), 1) < local;
    }
    if (skips.is_sequence()) return is_set(skips.item(layer));
    return skips.is_none() || (layer + 1) % size_from("window_attn_skip_freq", args) != 0;
  });
}

/// Which layers do not have full attention: a period if there is one, as people give it, and otherwise flags.
Value partial_layers_of(const Value& types) {
  if (!types.is_sequence()) return {};
  Value flags = Value::list();
  for (const Value& type : types.items()) flags.push_back(type == "full_attention" ? 0 : 1);
  const int64_t period = std::ranges::find(flags.items(), Value(0)) - flags.items().begin() + 1;
  for (int64_t layer = 0; layer < std::ssize(flags.items()); ++layer) {
    if (flags.item(layer) != ((layer + 1) % period == 0 ? 0 : 1)) return flags;
  }
  return period;
}

/// What the tensors tell of layers other than a GPT's.
Value with_kinds_of_layers(const Value& facts, const Checkpoint& checkpoint) {
  const auto letters = [&](const char* stack) {
    const std::string found = has_tensor(checkpoint, megatron_hybrid_norm) ? letters_of_layers(checkpoint, stack) : "";
    return found.empty() ? Value() : Value(found);
  };
  const Value pattern = letters("decoder");
  const Value of_mtp = letters(megatron_hybrid_mtp);
  const std::set<int64_t> linear = layers_with(checkpoint, "self_attention.A_log");
  const int64_t layers =
      pattern.is_text() ? std::ssize(pattern.as_text()) : find_size("num_layers|num_hidden_layers", facts).value_or(0);
  return with_entries(
      facts,
      {{"pattern_of_layers", pattern},
       {"pattern_of_mtp", of_mtp},
       {"pattern_with_mtp",
        pattern.is_text() && of_mtp.is_text() ? Value(pattern.as_text() + "/" + of_mtp.as_text()) : pattern},
       {"layer_count", layers},
       {"has_experts", !layers_with(checkpoint, "mlp.router.weight").empty()},
       {"has_delta_net", !linear.empty()},
       {"linear_layer_types", layer_types(
                                  layers, [&](int64_t layer) { return linear.contains(layer); }, "linear_attention")},
       {"has_tower", has_tensor(checkpoint, megatron_tower)},
       {"has_plain_tower", has_tensor(checkpoint, megatron_plain_tower)}});
}

/// transformers saves an infinite number as a dict.
Value limit_of_time_step(const Value& config) {
  const Value limit = config.get("time_step_limit");
  const bool limits = limit.is_sequence() && (!are_equal(limit.item(0), 0) ||
                                              (limit.item(1).is_number() && std::isfinite(limit.item(1).as_number())));
  return limits ? limit : Value();
}

/// Megatron's window leaves out the token itself, unless it is a bare number.
Value sliding_window_of(const Value& window) {
  return window.is_sequence() ? Value(checked_add(window.item(0).as_integer(), 1)) : window;
}

Value whole_if_it_is(double number) {
  const double nearest = std::round(number);
  return number < 1e15 && number > 0 && std::abs(number - nearest) < 1e-9 ? Value(static_cast<int64_t>(nearest))
                                                                          : Value(number);
}

}  // namespace

std::set<int64_t> layers_with(const Checkpoint& checkpoint, const std::string& rest, const char* stack) {
  const Pattern pattern(fmt::format("{}.layers.{{layer}}.{}", stack, rest));
  std::set<int64_t> layers;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (const std::optional<Captures> captures = pattern.match(tensor.name))
      layers.insert(captures->numbers.at("layer"));
  }
  return layers;
}

Value facts_of_args(const Value& args, const Checkpoint& checkpoint) {
  const std::set<int64_t> dense = layers_with(checkpoint, "mlp.linear_fc2.weight");
  const Value bases = args.get("rotary_base");
  const Value scale = args.get("softmax_scale");
  const bool is_limited = is_set(args.get("moe_router_group_topk"));
  const bool has_router = is_set(args.get("num_experts"));
  return with_entries(
      with_kinds_of_layers(args, checkpoint),
      {{"router_score_function", has_router ? args.get("moe_router_score_function") : Value()},
       {"router_has_bias", has_router ? Value(is_set(args.get("moe_router_enable_expert_bias"))) : Value()},
       {"zero_centered_gamma",
        is_set(args.get("layernorm_zero_centered_gamma")) || is_set(args.get("apply_layernorm_1p"))},
       {"query_groups",
        args.get(is_set(args.get("group_query_attention")) ? "num_query_groups" : "num_attention_heads")},
       {"is_tied", is_output_tied(checkpoint) == true},
       {"sliding_window", sliding_window_of(args.get("window_size"))},
       {"layer_types", layer_types_of_args(args)},
       {"local_base", bases.is_sequence() ? bases.item(0) : bases},
       {"global_base", bases.is_sequence() ? bases.item(1) : bases},
       {"query_scalar",
        scale.is_number() ? whole_if_it_is(1 / (scale.as_number() * scale.as_number())) : args.get("kv_channels")},
       {"dense_layers", Value::list_of(dense)},
       {"dense_count", dense.size()},
       {"mtp_count", layers_with(checkpoint, "eh_proj.weight", "mtp").size()},
       {"has_post_norms", has_tensor(checkpoint, "decoder.layers.0.self_attention.linear_proj.post_layernorm.weight")},
       {"norms_all_heads", norms_all_heads(args, checkpoint)},
       {"has_several_experts_per_token", args.get("moe_router_topk") != 1},
       {"expert_groups", is_limited ? args.get("moe_router_num_groups") : 1},
       {"softmax_method", is_limited ? "group_limited_greedy" : "greedy"}});
}

Value stated_facts(const Value& config) {
  const Value flat = flat_config(config);
  return with_entries(flat, {{"rope_scaling", normalised_config(config).at("rope_scaling")},
                             {"time_step_limit", limit_of_time_step(flat)}});
}

Value facts_for_args(const Value& config, const Checkpoint& checkpoint) {
  const Value all = normalised_config(config);
  const std::optional<int64_t> window = find_size("sliding_window", all);
  const DType dtype = checkpoint.training_dtype.value_or(DType::float32);
  const Value& limit = all.at("n_group and topk_group");
  const Value scalar = all.get("query_pre_attn_scalar");
  const size_t mtp_count = layers_with(checkpoint, "eh_proj.weight", "mtp").size();
  const Value base = whole_if_it_is(all.at("rope_theta").as_number());
  return with_entries(with_kinds_of_layers(all, checkpoint),
                      {{"time_step_limit", limit_of_time_step(all)},
                       {"attention_bias != mlp_bias", is_set(all.get("attention_bias")) != is_set(all.get("mlp_bias"))},
                       {"has_query_groups", all.get("num_key_value_heads") != all.get("num_attention_heads")},
                       {"window_size", window ? Value::tuple({*window - 1, 0}) : Value()},
                       {"partial_layers", partial_layers_of(all.at("layer_types"))},
                       {"is_untied", is_output_tied(checkpoint) == false},
                       {"training_dtype", torch_dtype(dtype)},
                       {"is_bfloat16", dtype == DType::bfloat16},
                       {"is_float16", dtype == DType::float16},
                       {"rotary_base", base},
                       {"rotary_bases", Value::tuple({all.get("rope_local_base_freq"), base})},
                       {"scaling_factor", all.at("rope_scaling").get("factor")},
                       {"softmax_scale", scalar.is_number() ? Value(1 / std::sqrt(scalar.as_number())) : Value()},
                       {"expert_groups", limit.is_none() ? limit : limit.item(0)},
                       {"groups_per_token", limit.is_none() ? limit : limit.item(1)},
                       {"mtp_count", mtp_count == 0 ? Value() : Value(mtp_count)},
                       {"moe_layer_freq", expert_layers(checkpoint)}});
}

}  // namespace reshard::family
