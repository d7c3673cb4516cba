#include "formats/hf/export_rules.hpp"

#include <algorithm>

#include "codec/json.hpp"
#include "codec/yaml.hpp"
#include "formats/hf/config.hpp"
#include "formats/hf/hf.hpp"
#include "formats/megatron/hugging_face.hpp"
#include "formats/megatron/names.hpp"
#include "formats/meta/meta.hpp"
#include "formats/meta/params.hpp"
#include "pytorch/side_files.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::hf {
namespace {

/// The first of OLMo's settings that transformers' OLMo or OLMo 2 does not have. An absent one has OLMo's default.
std::optional<std::string> unsupported_setting(const Value& model, bool is_olmo2) {
  struct Needed {
    const char* key;
    Value value;
    Value by_default;
  };
  std::vector<Needed> needed{{"rope", true, false},
                             {"alibi", false, false},
                             {"include_bias", false, true},
                             {"activation_type", "swiglu", "swiglu"},
                             {"block_type", "sequential", "sequential"},
                             {"block_group_size", 1, 1},
                             {"scale_logits", false, false},
                             {"embedding_layer_norm", false, false},
                             {"norm_after", is_olmo2, false},
                             {"attention_layer_norm", is_olmo2, false},
                             {"layer_norm_with_affine", is_olmo2, true}};
  needed.push_back(is_olmo2 ? Needed{"clip_qkv", {}, {}} : Needed{"layer_norm_eps", 1e-5, 1e-5});
  for (const auto& [key, value, by_default] : needed) {
    if (const Value found = model.get(key).is_none() ? by_default : model.at(key); found != value)
      return fmt::format("{}: {}", key, describe(found));
  }
  return std::nullopt;
}

Value config_of_olmo(const Value& model, const TensorIndex& tensors, bool is_olmo2) {
  const auto setting = [&](const char* key, const Value& otherwise) {
    return model.get(key).is_none() ? otherwise : model.at(key);
  };
  const auto length = [&](const char* name, size_t axis) {
    return tensors.find(name) != nullptr && tensors.find(name)->shape.size() == 2 ? tensors.find(name)->shape[axis] : 0;
  };
  const Value heads = model.at("n_heads");
  return Value::dict(
      {{"architectures", Value::list({is_olmo2 ? "Olmo2ForCausalLM" : "OlmoForCausalLM"})},
       {"model_type", is_olmo2 ? "olmo2" : "olmo"},
       {"vocab_size", length("transformer.wte.weight", 0)},
       {"hidden_size", model.at("d_model")},
       {"intermediate_size", length("transformer.blocks.0.ff_out.weight", 1)},
       {"num_hidden_layers", model.at("n_layers")},
       {"num_attention_heads", heads},
       {"num_key_value_heads", setting("n_kv_heads", model.get("multi_query_attention") == true ? Value(1) : heads)},
       {"max_position_embeddings", setting("max_sequence_length", 1024)},
       {"rope_theta", setting("rope_theta", 10000).as_number()},
       is_olmo2 ? Value::Entry{"rms_norm_eps", setting("layer_norm_eps", 1e-5)}
                : Value::Entry{"clip_qkv", model.get("clip_qkv")},
       {"tie_word_embeddings", setting("weight_tying", true)},
       {"pad_token_id", setting("pad_token_id", 50256)},
       {"eos_token_id", setting("eos_token_id", 50256)},
       {"bos_token_id", Value()},
       {"torch_dtype", "float32"}});
}

/// Returns whether the model is one that transformers can run.
bool prepare_olmo(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Value model = parse_yaml(checkpoint.side_text("config.yaml", catalog).value_or("")).get("model");
  if (!model.is_dict()) return checkpoint.side_file(config_name) != nullptr;
  const bool is_olmo2 = model.get("layer_norm_type") == "rms";
  if (const auto setting = unsupported_setting(model, is_olmo2)) {
    if (is_lenient) return false;
    throw input_error("has the setting '{}', which transformers' {} lacks; use --to olmo, which OLMo's own code loads",
                      *setting, is_olmo2 ? "OLMo 2" : "OLMo");
  }
  if (checkpoint.side_file(config_name) == nullptr) {
    set_side_text(checkpoint, catalog, std::string(config_name),
                  to_json(config_of_olmo(model, TensorIndex(checkpoint.main().tensors), is_olmo2)) + "\n");
  }
  return true;
}

/// The rows of queries and keys are turned head by head, so a config must have the heads of params.json.
void prepare_meta(Checkpoint& checkpoint, Catalog& catalog) {
  const meta::Params params = meta::Params::of(checkpoint, catalog);
  if (checkpoint.side_file(config_name) == nullptr)
    set_side_text(checkpoint, catalog, std::string(config_name), to_json(params.to_config(checkpoint, catalog)) + "\n");
  if (const Value heads = config_of(checkpoint, catalog).get("num_attention_heads"); heads != params.count("n_heads"))
    throw input_error("has {} heads by {}, but {} by {}", params.count("n_heads"), meta::params_name, describe(heads),
                      config_name);
  std::erase_if(checkpoint.side_files, [](const SideFile& file) { return file.content.name == meta::params_name; });
  translate(checkpoint, Rules({}).add(meta::format_name), Direction::forward, catalog);
}

}  // namespace

void translate_for_transformers(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const auto has = [&](const char* name) {
    return std::ranges::find(checkpoint.main().tensors, name, &Tensor::name) != checkpoint.main().tensors.end();
  };
  if (megatron::has_megatron_names(checkpoint))
    return megatron::translate_for_transformers(checkpoint, catalog, is_lenient);
  if (has(meta::embedding_name) && checkpoint.side_file(meta::params_name) != nullptr)
    prepare_meta(checkpoint, catalog);
  const Value type = config_of(checkpoint, catalog).get("model_type");
  const char* set = nullptr;
  if (has("transformer.blocks.0.att_proj.weight") && (type.is_none() || type == "olmo" || type == "olmo2") &&
      prepare_olmo(checkpoint, catalog, is_lenient))
    set = "olmo";
  if (has("tok_embeddings.weight") && has("layers.0.attention.wq.weight") && (type == "llama" || type == "mistral"))
    set = "torchtitan-llama";
  if (set == nullptr) return;
  translate(checkpoint, Rules(config_of(checkpoint, catalog)).add(set), Direction::forward, catalog);
  checkpoint.notes.remark("the tensors are renamed for transformers by the built-in rules '{}'", set);
}

}  // namespace reshard::hf
