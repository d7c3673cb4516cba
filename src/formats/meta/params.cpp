#include "formats/meta/params.hpp"

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/hf/config.hpp"
#include "formats/meta/meta.hpp"
#include "pytorch/replicas.hpp"

namespace reshard::meta {
namespace {

/// Meta's code has this one built in.
constexpr double scaling_factor = 8;
constexpr const char* distinct_key = "reshard_distinct_kv_heads";

int64_t length_of(const TensorIndex& model, const char* name, size_t axis) {
  const Tensor* tensor = model.find(name);
  if (tensor == nullptr || tensor->shape.size() != 2) throw input_error("expected the matrix '{}'", name);
  return tensor->shape[axis];
}

}  // namespace

bool is_key_or_value(const std::string& name) { return matches_glob("layers.*.attention.w[kv].weight", name); }

Rules rules_for(const Value& config, int64_t embedding_axis, const Value& own_rules) {
  Value all = config.shallow_copy();
  all.set("embedding_axis", embedding_axis);
  return Rules(all).add(own_rules).add(format_name).add("torchtitan-llama");
}

Params Params::of(const Checkpoint& checkpoint, const Catalog& catalog) {
  const std::optional<std::string_view> text = checkpoint.side_text(params_name, catalog);
  if (!text) throw input_error("lacks {}, which tells the heads; put it beside the weights", params_name);
  try {
    const Params params{parse_python_json(*text)};
    if (params.count("n_heads") % params.key_value_heads() != 0 || params.head_size() == 0)
      throw input_error("its dim, n_heads and n_kv_heads do not fit each other");
    return params;
  } catch (const Error& error) {
    throw input_error("{}: {}", params_name, error.problem());
  }
}

int64_t Params::count(const char* key) const {
  const Value value = all.get(key);
  if (value.is_integer() && value.as_integer() > 0 && value.as_integer() <= INT32_MAX) return value.as_integer();
  throw input_error("expected a positive number for {}, found {}", key, describe(value));
}

int64_t Params::key_value_heads() const {
  if (all.has(distinct_key)) return count(distinct_key);
  return count(all.get("n_kv_heads").is_none() ? "n_heads" : "n_kv_heads");
}

Params Params::for_ranks(int64_t ranks) const {
  const int64_t heads = key_value_heads();
  Params params{all.without({distinct_key})};
  if (ranks > heads || all.has(distinct_key)) params.all.set("n_kv_heads", std::max(ranks, heads));
  if (ranks > heads) params.all.set(distinct_key, heads);
  return params;
}

Params Params::from_config(const Value& config, Notes& notes) {
  const Params sizes{config};
  const Value type = config.get("model_type");
  if (type != "llama" && type != "mistral")
    throw input_error("expected a config of the type llama or mistral, found {}", describe(type));
  const int64_t dim = sizes.count("hidden_size");
  const int64_t heads = sizes.count("num_attention_heads");
  const int64_t width = sizes.count("intermediate_size");
  const Value scaling = hf::rope_scaling_of(config);
  const Value needed =
      Value::dict({{"head_dim", dim / heads}, {"hidden_act", "silu"}, {"attention_bias", false}, {"mlp_bias", false}});
  for (const auto& [key, value] : needed.entries()) {
    if (!config.get(key).is_none() && config.at(key) != value)
      throw input_error("its config has the {} {}, but Meta's Llama always has {}", key.as_text(),
                        describe(config.at(key)), describe(value));
  }
  if (!scaling.is_none() && scaling != hf::llama3_scaling(scaling.at("factor").as_number()))
    throw input_error("its config has the rotary scaling {}, which Meta's Llama lacks", describe(scaling));
  if (!scaling.is_none() && scaling != hf::llama3_scaling(scaling_factor))
    notes.remark("{} has no place for the factor of the rotary scaling, which Meta's code takes to be 8", params_name);
  if (type == "mistral" && !config.get("sliding_window").is_none())
    notes.remark("{} has no place for the sliding window", params_name);
  Params params{Value::dict(
      {{"dim", dim},
       {"n_layers", sizes.count("num_hidden_layers")},
       {"n_heads", heads},
       {"n_kv_heads", config.get("num_key_value_heads").is_none() ? heads : sizes.count("num_key_value_heads")},
       {"vocab_size", sizes.count("vocab_size")},
       {"norm_eps", hf::norm_epsilon_of(config)},
       {"multiple_of", width}})};
  // The code takes 8/3 of dim, scales that, and rounds it up to the multiple.
  if (const int64_t usual = 8 * dim / 3; usual > width)
    params.all.set("ffn_dim_multiplier", static_cast<double>(width) / static_cast<double>(usual));
  params.all.set("rope_theta", hf::rope_theta_of(config));  // The code of Llama 2 and of Llama 3 differ in its default.
  if (!scaling.is_none()) params.all.set("use_scaled_rope", true);
  return params;
}

Value Params::to_config(Checkpoint& checkpoint, const Catalog& catalog) const {
  const TensorIndex model(checkpoint.main().tensors);
  const int64_t vocabulary = length_of(model, embedding_name, 0);
  const Tensor* output = model.find("output.weight");
  const bool is_scaled = all.get("use_scaled_rope") == true;
  const int64_t positions = all.has("max_seq_len") ? count("max_seq_len")
                            : is_scaled            ? 131072
                            : vocabulary >= 128000 ? 8192
                                                   : 4096;
  checkpoint.notes.guessed(
      "config.json is made from {}, with {} positions{} and no special tokens; --config takes another", params_name,
      positions, is_scaled ? ", a rotary factor of 8" : "");
  return Value::dict({{"architectures", Value::list({"LlamaForCausalLM"})},
                      {"model_type", "llama"},
                      {"vocab_size", vocabulary},
                      {"hidden_size", count("dim")},
                      {"intermediate_size", length_of(model, "layers.0.feed_forward.w2.weight", 1)},
                      {"num_hidden_layers", count("n_layers")},
                      {"num_attention_heads", count("n_heads")},
                      {"num_key_value_heads", key_value_heads()},
                      {"head_dim", head_size()},
                      {"hidden_act", "silu"},
                      {"max_position_embeddings", positions},
                      {"rms_norm_eps", all.has("norm_eps") ? all.at("norm_eps").as_number() : 1e-5},
                      {"rope_theta", all.has("rope_theta") ? all.at("rope_theta").as_number() : 10000.0},
                      {"rope_scaling", is_scaled ? hf::llama3_scaling(scaling_factor) : Value()},
                      {"tie_word_embeddings",
                       output != nullptr && have_equal_content(*model.find(embedding_name), *output, catalog) == true},
                      {"torch_dtype", "float32"}});
}

}  // namespace reshard::meta
