#include "formats/megatron/run_config.hpp"

#include <array>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "codec/yaml.hpp"
#include "family/family.hpp"

namespace reshard::megatron {
namespace {

using Field = std::pair<const char*, const char*>;  // Its name in the YAML, and in `args`.

constexpr std::array renamed_fields{Field{"layernorm_epsilon", "norm_epsilon"},
                                    Field{"num_moe_experts", "num_experts"},
                                    Field{"num_layers_in_first_pipeline_stage", first_stage_key},
                                    Field{"num_layers_in_last_pipeline_stage", last_stage_key},
                                    Field{"rope_scaling", "use_rope_scaling"},
                                    Field{"seq_len_interpolation_factor", "rotary_seq_len_interpolation_factor"},
                                    Field{"seq_length", "max_position_embeddings"},
                                    Field{"bucket_size", "ddp_bucket_size"},
                                    Field{"num_buckets", "ddp_num_buckets"},
                                    Field{"grad_reduce_in_fp32", "accumulate_allreduce_grads_in_fp32"}};

constexpr std::array fields_of_grid{tp_key,
                                    pp_key,
                                    ep_key,
                                    etp_key,
                                    vpp_key,
                                    "num_layers_in_first_pipeline_stage",
                                    "num_layers_in_last_pipeline_stage",
                                    "pipeline_model_parallel_layout",
                                    pattern_key,
                                    "hybrid_override_pattern",
                                    "account_for_embedding_in_pipeline_split",
                                    "account_for_loss_in_pipeline_split",
                                    "tensor_parallel_num_weight_shards",
                                    "expert_tensor_parallel_num_weight_shards",
                                    "mtp_standalone",
                                    "sequence_parallel",
                                    "transformer_impl",
                                    "moe_grouped_gemm"};

std::string arg_of(const std::string& field) {
  const auto* found = std::ranges::find(renamed_fields, field, &Field::first);
  return found == renamed_fields.end() ? field : found->second;
}

/// Types, functions, the members of enums and transformers' configs are saved as maps.
Value plain_value(const Value& value) {
  if (!value.get("_target_").is_text()) return value;
  if (value.at("_target_").as_text().starts_with("transformers.models."))
    return (value.has("config_dict") ? value.at("config_dict") : value)
        .without({"_target_", "id2label", "label2id", "dtype", "torch_dtype"});
  if (value.has("_name_")) return value.at("_name_");
  const std::string name = split(value.at("_target_").as_text(), '.').back();
  const std::optional<DType> dtype = find_dtype(&DTypeInfo::name, name);
  return dtype ? torch_dtype(*dtype) : Value(name);
}

/// Each chunk may be a list of words, whose first letters `args` have.
Value layout_as_text(const Value& layout) {
  if (!layout.is_sequence()) return layout;
  const Value letters = Value::dict({{"embedding", "E"}, {"decoder", "t"}, {"mtp", "m"}, {"loss", "L"}});
  std::vector<std::string> chunks;
  for (const Value& chunk : layout.items()) {
    chunks.emplace_back();
    for (const Value& word : chunk.items()) chunks.back() += letters.at(word).as_text();
  }
  return join(chunks, "|");
}

/// Where `args` have flags in place of a field, or the reverse.
Value with_flags(Value args) {
  const bool is_gated = args.get("gated_linear_unit") == true;
  const Value activation = args.get("activation_func");
  args.set("swiglu", is_gated && activation == "silu");
  args.set("quick_geglu", is_gated && activation == "quick_gelu");
  args.set("squared_relu", !is_gated && activation == "squared_relu");
  if (args.at("swiglu") == true || args.at("quick_geglu") == true || args.at("squared_relu") == true)
    args = args.without({"activation_func"});
  args.set(untie_key, args.get("share_embeddings_and_output_weights") == false);
  args.set("group_query_attention", args.get("num_query_groups").is_integer());
  args.set("pipeline_model_parallel_layout", layout_as_text(args.get("pipeline_model_parallel_layout")));
  if (args.get("should_pad_vocab") == false) args.set("make_vocab_size_divisible_by", 1);
  // The classes for Llama 3.1 and later scale the frequencies in their code.
  if (args.get("low_freq_factor").is_number() && args.get("scale_factor").is_number()) {
    args.set("use_rope_scaling", true);
    args.set("rope_scaling_factor", args.at("scale_factor"));
  }
  return args.without({"gated_linear_unit", "share_embeddings_and_output_weights"});
}

}  // namespace

Value args_of_config(std::string_view yaml) {
  const Value config = parse_yaml(yaml);
  const Value model = config.get(config.has("model") ? "model" : "config");
  Value args = Value::dict();
  for (const Value& section : {config.get("optimizer"), config.get("ddp"), model.get("transformer"), model}) {
    for (const auto& [field, value] : family::Family::entries_of(section)) {
      if (field != "transformer" && !field.as_text().starts_with("_"))
        args.set(arg_of(field.as_text()), plain_value(value));
    }
  }
  if (!args.get("num_layers").is_integer())
    throw input_error("expected the settings of a model, with num_layers, found {}; restore this file",
                      describe(model));
  args.set("global_batch_size", config.get("train").get("global_batch_size"));
  args.set("seq_length",
           config.get("dataset").get(config.get("dataset").has("seq_length") ? "seq_length" : "sequence_length"));
  return with_flags(args);
}

std::string config_for_new_job(std::string_view yaml, const Args& args) {
  const Value config = parse_yaml(yaml);
  const Value model = config.get("model");
  Value changes = Value::dict();
  const auto change = [&](const char* section, const char* field, const Value& value) {
    changes.set(fmt::format("{}.{}", section, field), value);
  };
  for (const char* field : fields_of_grid) {
    const bool is_inner = model.get("transformer").has(field);
    const Value old = (is_inner ? model.at("transformer") : model).get(field);
    const Value* now = args.all.find(arg_of(field));
    if (now != nullptr && *now != layout_as_text(old)) change(is_inner ? "model.transformer" : "model", field, *now);
  }
  if (model.get("should_pad_vocab") == false) change("model", "vocab_size", args.get("padded_vocab_size"));
  if (!config.get("tokenizer").get("padded_vocab_size").is_none())
    change("tokenizer", "padded_vocab_size", args.get("padded_vocab_size"));
  change("checkpoint", "save_optim", !args.is_set("no_save_optim"));
  if (args.is_set("no_save_rng")) change("checkpoint", "save_rng", false);
  if (args.all.has("use_megatron_fsdp")) change("ddp", "use_megatron_fsdp", args.get("use_megatron_fsdp"));
  change("checkpoint", "ckpt_format", args.get("ckpt_format"));
  change("checkpoint", "dist_ckpt_optim_fully_reshardable", args.is_set("dist_ckpt_optim_fully_reshardable"));
  return edit_yaml(yaml, changes);
}

}  // namespace reshard::megatron
