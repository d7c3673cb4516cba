#include "formats/megatron/hf_config.hpp"

#include <algorithm>
#include <cmath>

#include "codec/torch_writer.hpp"
#include "formats/hf/config.hpp"
#include "formats/megatron/names.hpp"

namespace reshard::megatron {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 6> classes{{{"llama", "LlamaForCausalLM"},
                                                                      {"mistral", "MistralForCausalLM"},
                                                                      {"mixtral", "MixtralForCausalLM"},
                                                                      {"qwen2", "Qwen2ForCausalLM"},
                                                                      {"qwen3", "Qwen3ForCausalLM"},
                                                                      {"qwen3_moe", "Qwen3MoeForCausalLM"}}};

const char* class_of(const Value& type) {
  const auto* found = std::ranges::find_if(classes, [&](const auto& entry) { return type == entry.first; });
  return found == classes.end() ? nullptr : found->second;
}

Value either(const Value& value, const Value& otherwise) { return value.is_none() ? otherwise : value; }

bool are_equal(const Value& a, const Value& b) {
  return a.is_number() && b.is_number() ? a.as_number() == b.as_number() : a == b;
}

const char* type_for(const Args& args) {
  const bool has_norms = args.is_set("qk_layernorm");
  if (!args.get("num_experts").is_none()) return has_norms ? "qwen3_moe" : "mixtral";
  if (has_norms) return "qwen3";
  if (args.is_set("add_qkv_bias") && !args.is_set("add_bias_linear")) return "qwen2";
  return args.get("window_size").is_none() ? "llama" : "mistral";
}

/// Megatron's window leaves out the token itself.
Value window_of(const Args& args) {
  const Value window = args.get("window_size");
  return window.is_none() ? window : Value(checked_add(window.item(0).as_integer(), 1));
}

Value window_of(const Value& config) {
  const Value type = config.get("model_type");
  if (type == "llama" || (type != "mistral" && type != "mixtral" && config.get("use_sliding_window") != true))
    return {};
  return config.has("sliding_window") || type == "mixtral" ? config.get("sliding_window") : 4096;
}

Value scaling_of(const Args& args) {
  if (args.is_set("use_rope_scaling"))
    return hf::llama3_scaling(either(args.get("rope_scaling_factor"), 8.0).as_number());
  const Value factor = args.get("rotary_seq_len_interpolation_factor");
  return factor.is_none() ? factor : Value::dict({{"rope_type", "linear"}, {"factor", factor.as_number()}});
}

void add_experts(Value& config, const Args& args, const Checkpoint& checkpoint) {
  const int64_t width = args.count("moe_ffn_hidden_size", args.count("ffn_hidden_size"));
  config.set("num_experts_per_tok", args.count("moe_router_topk", 2));
  if (config.at("model_type") == "mixtral") {
    config.set("num_local_experts", args.count("num_experts"));
    config.set("intermediate_size", width);
    return;
  }
  Value dense = Value::list();
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const Name name = Name::parse(tensor.name);
    if (name.layer && name.rest == "mlp.linear_fc2.weight") dense.push_back(*name.layer);
  }
  config.set("num_experts", args.count("num_experts"));
  config.set("moe_intermediate_size", width);
  config.set("norm_topk_prob", !args.is_set("moe_router_pre_softmax"));
  config.set("decoder_sparse_step", 1);
  config.set("mlp_only_layers", dense);
}

void add_experts(Args& args, const Value& config, const TensorIndex& model) {
  const bool is_mixtral = config.at("model_type") == "mixtral";
  Value has_experts = Value::list();
  for (int64_t layer = 0; layer < std::min<int64_t>(args.count("num_layers"), 1 << 16); ++layer)
    has_experts.push_back(model.find(Name{layer, std::nullopt, "mlp.router.weight"}.text()) != nullptr ? 1 : 0);
  const bool all_have = std::ranges::count(has_experts.items(), Value(0)) == 0;
  args.all.set("num_experts", either(config.get("num_local_experts"), config.get("num_experts")));
  args.all.set("moe_ffn_hidden_size", config.get(is_mixtral ? "intermediate_size" : "moe_intermediate_size"));
  args.all.set("moe_router_topk", either(config.get("num_experts_per_tok"), is_mixtral ? 2 : 8));
  args.all.set("moe_router_pre_softmax", !is_mixtral && config.get("norm_topk_prob") != true);
  args.all.set("moe_layer_freq", all_have ? 1 : has_experts);
}

void add_rope(Args& args, const Value& config) {
  const double theta = hf::rope_theta_of(config);
  const Value scaling = hf::rope_scaling_of(config);
  const bool is_llama3 = !scaling.is_none() && scaling == hf::llama3_scaling(scaling.at("factor").as_number());
  if (!scaling.is_none() && !is_llama3 && scaling.at("rope_type") != "linear")
    throw input_error("its config has the rotary scaling {}, which Megatron's GPT lacks", describe(scaling));
  args.all.set("rotary_base", theta < 1e15 && theta > 0 && theta == std::floor(theta)
                                  ? Value(static_cast<int64_t>(theta))
                                  : Value(theta));
  args.all.set("use_rope_scaling", is_llama3);
  if (!scaling.is_none())
    args.all.set(is_llama3 ? "rope_scaling_factor" : "rotary_seq_len_interpolation_factor", scaling.at("factor"));
}

}  // namespace

std::optional<std::string> setting_unknown_to_transformers(const Args& args) {
  const std::string_view type = type_for(args);
  Value needed = Value::dict(
      {{"position_embedding_type", "rope"}, {"normalization", "RMSNorm"}, {"swiglu", true}, {"rotary_percent", 1}});
  for (const char* key :
       {"rotary_interleaved", "apply_layernorm_1p", "layernorm_zero_centered_gamma", "multi_latent_attention",
        "apply_residual_connection_post_layernorm", "attention_output_gate", "qk_l2_norm", "use_mup"})
    needed.set(key, false);
  for (const char* key : {"no_rope_freq", "window_attn_skip_freq", "softmax_scale", "activation_func_clamp_value"})
    needed.set(key, {});
  needed.set("softmax_type", "vanilla");
  needed.set("glu_linear_offset", 0);
  if (type != "llama") needed.set("add_bias_linear", false);
  if (type != "llama" && type != "qwen2") needed.set("add_qkv_bias", false);
  if (type != "mistral" && type != "mixtral") needed.set("window_size", {});
  if (type == "mixtral") needed.set("moe_router_pre_softmax", false);
  if (!args.get("num_experts").is_none()) {
    for (const char* key : {"moe_shared_expert_intermediate_size", "moe_router_group_topk", "moe_latent_size"})
      needed.set(key, {});
    for (const char* key : {"moe_router_enable_expert_bias", "moe_apply_probs_on_input"}) needed.set(key, false);
    needed.set("moe_router_score_function", "softmax");
    needed.set("moe_router_topk_scaling_factor", 1);
    if (args.get("moe_router_load_balancing_type") == "sinkhorn")
      needed.set("moe_router_load_balancing_type", "aux_loss");
  }
  for (const auto& [key, value] : needed.entries()) {
    const Value found = args.all.get(key);
    if (!found.is_none() && !are_equal(found, value)) return fmt::format("{}: {}", key.as_text(), describe(found));
  }
  return std::nullopt;
}

Value config_from(const Args& args, const Checkpoint& checkpoint, int64_t vocabulary) {
  const std::string_view type = type_for(args);
  const int64_t hidden = args.count("hidden_size");
  const int64_t heads = args.count("num_attention_heads");
  const Tensor* output = TensorIndex(checkpoint.main().tensors).find(output_name);
  Value config =
      Value::dict({{"architectures", Value::list({class_of(type)})},
                   {"model_type", type},
                   {"vocab_size", vocabulary},
                   {"hidden_size", hidden},
                   {"intermediate_size", args.count("ffn_hidden_size")},
                   {"num_hidden_layers", args.count("num_layers")},
                   {"num_attention_heads", heads},
                   {"num_key_value_heads", args.query_groups()},
                   {"head_dim", args.count("kv_channels", hidden / heads)},
                   {"hidden_act", "silu"},
                   {"max_position_embeddings", args.count("max_position_embeddings")},
                   {"rms_norm_eps", either(args.get("norm_epsilon"), either(args.get("layernorm_epsilon"), 1e-5))},
                   {"rope_theta", either(args.get("rotary_base"), 10000).as_number()},
                   {"rope_scaling", scaling_of(args)},
                   {"tie_word_embeddings", output != nullptr && !output->tied_to.empty()},
                   {"torch_dtype", "float32"}});
  if (type == "llama") {
    config.set("attention_bias", args.is_set("add_bias_linear"));
    config.set("mlp_bias", args.is_set("add_bias_linear"));
  }
  if (type == "mistral" || type == "mixtral") config.set("sliding_window", window_of(args));
  if (!args.get("num_experts").is_none()) add_experts(config, args, checkpoint);
  return config;
}

Args args_from(const Value& config, const Checkpoint& checkpoint) {
  const Value type = config.get("model_type");
  if (class_of(type) == nullptr)
    throw input_error("expected a config of the type llama, mistral, mixtral, qwen2, qwen3 or qwen3_moe, found {}",
                      describe(type));
  const bool has_bias =
      config.get("attention_bias") == true && type != "qwen2" && type != "mistral" && type != "mixtral";
  const bool is_qwen = type.as_text().starts_with("qwen");
  const Value window = window_of(config);
  if (either(config.get("hidden_act"), "silu") != "silu" ||
      has_bias != (type == "llama" && config.get("mlp_bias") == true) || (is_qwen && !window.is_none()))
    throw input_error(
        "its config has another activation than silu, biases in attention or the MLP alone, or use_sliding_window, "
        "which Megatron's GPT lacks");
  const TensorIndex model(checkpoint.main().tensors);
  const Args sizes{config};
  const int64_t heads = sizes.count("num_attention_heads");
  const int64_t groups = sizes.count("num_key_value_heads", heads);
  const DType dtype = checkpoint.training_dtype.value_or(DType::float32);
  Args args{Value::dict(
      {{"num_layers", sizes.count("num_hidden_layers")},
       {"hidden_size", sizes.count("hidden_size")},
       {"ffn_hidden_size", sizes.count("intermediate_size")},
       {"num_attention_heads", heads},
       {"group_query_attention", groups != heads},
       {"num_query_groups", groups},
       {"kv_channels", sizes.count("head_dim", sizes.count("hidden_size") / heads)},
       {"max_position_embeddings", sizes.count("max_position_embeddings")},
       {"position_embedding_type", "rope"},
       {"add_position_embedding", false},
       {"rotary_percent", 1.0},
       {"rotary_interleaved", false},
       {"normalization", "RMSNorm"},
       {"norm_epsilon", hf::norm_epsilon_of(config)},
       {"swiglu", true},
       {"add_bias_linear", has_bias},
       {"add_qkv_bias", has_bias || type == "qwen2"},
       {"qk_layernorm", type == "qwen3" || type == "qwen3_moe"},
       {"window_size", window.is_none() ? window : Value::tuple({sizes.count("sliding_window", 4096) - 1, 0})},
       {untie_key, model.find(output_name) != nullptr && model.find(output_name)->tied_to.empty()},
       {"vocab_size", sizes.count("vocab_size")},
       {"make_vocab_size_divisible_by", 128},
       {"params_dtype", torch_dtype(dtype)},
       {"bf16", dtype == DType::bfloat16},
       {"fp16", dtype == DType::float16}})};
  add_rope(args, config);
  if (type == "mixtral" || type == "qwen3_moe") add_experts(args, config, model);
  return args;
}

std::optional<std::string> disagreement(const Value& given, const Value& made) {
  const auto facts_of = [](const Value& config) {
    const bool is_qwen3_moe = config.get("model_type") == "qwen3_moe";
    return Value::dict(
        {{"num_attention_heads", config.get("num_attention_heads")},
         {"num_key_value_heads", either(config.get("num_key_value_heads"), config.get("num_attention_heads"))},
         {"rope_theta", hf::rope_theta_of(config)},
         {"rope_scaling", hf::rope_scaling_of(config)},
         {"rms_norm_eps", hf::norm_epsilon_of(config)},
         {"num_experts_per_tok", config.get("num_experts_per_tok")},
         {"norm_topk_prob", is_qwen3_moe && config.get("norm_topk_prob") == true}});
  };
  const Value ours = facts_of(made);
  const Value theirs = facts_of(given);
  for (const auto& [key, value] : theirs.entries()) {
    if (!are_equal(value, ours.at(key)))
      return fmt::format("{} is {}, but the job had {}", key.as_text(), describe(value), describe(ours.at(key)));
  }
  return std::nullopt;
}

}  // namespace reshard::megatron
