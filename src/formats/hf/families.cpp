#include "formats/hf/families.hpp"

#include <algorithm>
#include <array>

namespace reshard::hf {
namespace {

class Builder {
 public:
  explicit Builder(const Value& config) : config_(config), type_(config.get("model_type")) {}

  std::optional<Family> build() {
    if (is_one_of({"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma", "olmo", "olmo2"}))
      add_llama();
    if (type_ == "gpt2" && !is_set("add_cross_attention")) add_gpt2();
    if (type_ == "gpt_neox") add_gpt_neox();
    return is_complete_ && !family_.base.empty() ? std::optional(family_) : std::nullopt;
  }

 private:
  [[nodiscard]] bool is_one_of(std::initializer_list<const char*> types) const {
    return std::ranges::any_of(types, [&](const char* type) { return type_ == type; });
  }
  [[nodiscard]] bool is_set(const char* key) const { return config_.get(key) == true; }

  int64_t size(const char* key, std::optional<int64_t> otherwise = std::nullopt, int64_t most = INT32_MAX) {
    const Value value = config_.get(key);
    if (value.is_integer() && value.as_integer() > 0 && value.as_integer() <= most) return value.as_integer();
    is_complete_ = is_complete_ && otherwise;
    return otherwise.value_or(1);
  }

  std::vector<std::string> layers(const char* list, const char* count_key) {
    std::vector<std::string> prefixes(size(count_key, std::nullopt, 10'000));
    for (size_t i = 0; i < prefixes.size(); ++i) prefixes[i] = fmt::format("{}.{}.", list, i);
    return prefixes;
  }

  void add(const std::string& module, const Dims& weight, bool has_bias = false, size_t bias_axis = 0) {
    family_.base[module + ".weight"] = weight;
    if (has_bias) family_.base[module + ".bias"] = {weight[bias_axis]};
  }

  void start(const char* prefix, const char* embedding, const char* head, int64_t hidden) {
    family_ = {.prefix = prefix, .head = head, .head_shape = {size("vocab_size"), hidden}};
    add(embedding, family_.head_shape);
  }

  void add_gated(const std::string& module, const std::array<const char*, 3>& names, int64_t inner, int64_t hidden) {
    const bool has_bias = is_set("mlp_bias") && type_ == "llama";
    add(module + names[0], {inner, hidden}, has_bias);
    add(module + names[1], {inner, hidden}, has_bias);
    add(module + names[2], {hidden, inner}, has_bias);
  }

  void add_mlp(const std::string& layer, int64_t number, int64_t hidden) {
    constexpr std::array usual{"gate_proj", "up_proj", "down_proj"};
    const bool is_mixtral = type_ == "mixtral";
    const Value dense = config_.get("mlp_only_layers");
    const bool is_sparse = type_ == "qwen3_moe" && (number + 1) % size("decoder_sparse_step", 1) == 0 &&
                           (!dense.is_sequence() || std::ranges::count(dense.items(), Value(number)) == 0);
    if (!is_mixtral && !is_sparse) return add_gated(layer + "mlp.", usual, size("intermediate_size"), hidden);
    const std::string module = layer + (is_mixtral ? "block_sparse_moe." : "mlp.");
    const int64_t experts = size(config_.has("num_experts") ? "num_experts" : "num_local_experts", std::nullopt, 2048);
    add(module + "gate", {experts, hidden});
    for (int64_t expert = 0; expert < experts; ++expert) {
      add_gated(fmt::format("{}experts.{}.", module, expert), is_mixtral ? std::array{"w1", "w3", "w2"} : usual,
                size(is_mixtral ? "intermediate_size" : "moe_intermediate_size"), hidden);
    }
  }

  void add_llama() {
    const int64_t hidden = size("hidden_size");
    const int64_t heads = size("num_attention_heads");
    const int64_t head = is_one_of({"qwen3", "gemma"}) ? size("head_dim") : size("head_dim", hidden / heads);
    const int64_t queries = heads * head;
    const int64_t keys = head * (is_one_of({"llama", "olmo", "olmo2"}) ? size("num_key_value_heads", heads)
                                                                       : size("num_key_value_heads"));
    const bool has_bias = is_set("attention_bias") && !is_one_of({"mistral", "mixtral", "qwen2"});
    start("model.", "embed_tokens", "lm_head.weight", hidden);
    if (type_ != "olmo") add("norm", {hidden});
    int64_t number = 0;
    for (const std::string& layer : layers("layers", "num_hidden_layers")) {
      add(layer + "self_attn.q_proj", {queries, hidden}, has_bias || type_ == "qwen2");
      add(layer + "self_attn.k_proj", {keys, hidden}, has_bias || type_ == "qwen2");
      add(layer + "self_attn.v_proj", {keys, hidden}, has_bias || type_ == "qwen2");
      add(layer + "self_attn.o_proj", {hidden, queries}, has_bias);
      add_mlp(layer, number++, hidden);
      if (type_ == "olmo") continue;  // Its norms have no weights.
      add(layer + (type_ == "olmo2" ? "post_feedforward_layernorm" : "input_layernorm"), {hidden});
      add(layer + "post_attention_layernorm", {hidden});
      if (!is_one_of({"qwen3", "qwen3_moe", "olmo2"})) continue;
      add(layer + "self_attn.q_norm", {type_ == "olmo2" ? queries : head});
      add(layer + "self_attn.k_norm", {type_ == "olmo2" ? keys : head});
    }
  }

  /// Its linear layers are stored transposed.
  void add_gpt2() {
    const int64_t hidden = size("n_embd");
    const int64_t inner = size("n_inner", 4 * hidden);
    start("transformer.", "wte", "lm_head.weight", hidden);
    add("wpe", {size("n_positions"), hidden});
    add("ln_f", {hidden}, true);
    for (const std::string& layer : layers("h", "n_layer")) {
      for (const char* norm : {"ln_1", "ln_2"}) add(layer + norm, {hidden}, true);
      add(layer + "attn.c_attn", {hidden, 3 * hidden}, true, 1);
      add(layer + "attn.c_proj", {hidden, hidden}, true, 1);
      add(layer + "mlp.c_fc", {hidden, inner}, true, 1);
      add(layer + "mlp.c_proj", {inner, hidden}, true, 1);
    }
  }

  void add_gpt_neox() {
    const int64_t hidden = size("hidden_size");
    const int64_t inner = size("intermediate_size");
    const bool has_bias = config_.get("attention_bias") != false;
    start("gpt_neox.", "embed_in", "embed_out.weight", hidden);
    add("final_layer_norm", {hidden}, true);
    for (const std::string& layer : layers("layers", "num_hidden_layers")) {
      for (const char* norm : {"input_layernorm", "post_attention_layernorm"}) add(layer + norm, {hidden}, true);
      add(layer + "attention.query_key_value", {3 * hidden, hidden}, has_bias);
      add(layer + "attention.dense", {hidden, hidden}, has_bias);
      add(layer + "mlp.dense_h_to_4h", {inner, hidden}, true);
      add(layer + "mlp.dense_4h_to_h", {hidden, inner}, true);
    }
  }

  const Value& config_;
  Value type_;
  Family family_;
  bool is_complete_ = true;
};

}  // namespace

std::optional<Family> family_of(const Value& config) {
  // Custom code and quantisation bring tensors of their own.
  if (config.has("auto_map") || config.has("quantization_config")) return std::nullopt;
  return Builder(config).build();
}

}  // namespace reshard::hf
