#include "family/megatron.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/translation.hpp"
#include "transform/naming.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

/// The layers that have a tensor of this name.
std::set<int64_t> layers_with(const Checkpoint& checkpoint, const std::string& rest) {
  const Pattern pattern("decoder.layers.{layer}." + rest);
  std::set<int64_t> layers;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (const std::optional<Captures> captures = pattern.match(tensor.name))
      layers.insert(captures->numbers.at("layer"));
  }
  return layers;
}

/// Nothing for a model without an output layer.
std::optional<bool> is_output_tied(const Checkpoint& checkpoint) {
  const Tensor* output = TensorIndex(checkpoint.main().tensors).find(megatron_output);
  return output == nullptr ? std::nullopt : std::optional(!output->tied_to.empty());
}

Value rope_scaling_of_args(const Value& args) {
  if (is_set(args.get("use_rope_scaling")))
    return llama3_scaling(args.get("rope_scaling_factor").is_none() ? 8 : args.at("rope_scaling_factor").as_number());
  const Value factor = args.get("rotary_seq_len_interpolation_factor");
  return factor.is_none() ? factor : Value::dict({{"rope_type", "linear"}, {"factor", factor.as_number()}});
}

/// The `args`, with what a family's map cannot work out from them. Megatron's window leaves out the token itself.
Value facts_of_args(const Value& args, const Checkpoint& checkpoint, int64_t vocabulary) {
  const Value window = args.get("window_size");
  return with_entries(
      args, {{"vocabulary", vocabulary},
             {"query_groups",
              args.get(is_set(args.get("group_query_attention")) ? "num_query_groups" : "num_attention_heads")},
             {"rope_scaling", rope_scaling_of_args(args)},
             {"is_tied", is_output_tied(checkpoint) == true},
             {"sliding_window", window.is_none() ? window : Value(checked_add(window.item(0).as_integer(), 1))},
             {"dense_layers", Value::list_of(layers_with(checkpoint, "mlp.linear_fc2.weight"))}});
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

/// The same for a config.
Value facts_for_args(const Value& config, const Checkpoint& checkpoint) {
  const Value all = normalised_config(config);
  const double theta = all.at("rope_theta").as_number();
  const Value& scaling = all.at("rope_scaling");
  const bool is_llama3 = !scaling.is_none() && scaling == llama3_scaling(scaling.at("factor").as_number());
  if (!scaling.is_none() && !is_llama3 && scaling.at("rope_type") != "linear")
    throw input_error("its config has the rotary scaling {}, which Megatron's GPT lacks", describe(scaling));
  const std::optional<int64_t> window = find_size("sliding_window", all);
  const DType dtype = checkpoint.training_dtype.value_or(DType::float32);
  return with_entries(
      all, {{"attention_bias != mlp_bias", is_set(all.get("attention_bias")) != is_set(all.get("mlp_bias"))},
            {"has_query_groups", all.get("num_key_value_heads") != all.get("num_attention_heads")},
            {"window_size", window ? Value::tuple({*window - 1, 0}) : Value()},
            {"is_untied", is_output_tied(checkpoint) == false},
            {"training_dtype", torch_dtype(dtype)},
            {"is_bfloat16", dtype == DType::bfloat16},
            {"is_float16", dtype == DType::float16},
            {"rotary_base", theta < 1e15 && theta > 0 && theta == std::floor(theta) ? Value(static_cast<int64_t>(theta))
                                                                                    : Value(theta)},
            {"is_llama3_scaled", is_llama3},
            {is_llama3 ? "llama3_factor" : "linear_factor", scaling.get("factor")},
            {"moe_layer_freq", expert_layers(checkpoint)}});
}

/// Where two configs disagree in something that the shapes of the tensors would not show.
std::optional<std::string> disagreement(const Value& keys, const Value& given, const Value& made) {
  const Value theirs = normalised_config(given);
  const Value ours = normalised_config(made);
  for (const Value& key : keys.items()) {
    if (ours.has(key) && !are_equal(theirs.get(key), ours.at(key)))
      return fmt::format("{} is {}, but the job had {}", key.as_text(), describe(theirs.get(key)),
                         describe(ours.at(key)));
  }
  return std::nullopt;
}

/// A setting that is on, that may change what the model computes, and that the family's file does not know.
std::optional<std::string> unknown_setting(const Value& dialect, const Value& args) {
  const auto is_in = [&](const char* list, const std::string& key) {
    const std::vector<std::string> globs = dialect.at(list).as_texts();
    return std::ranges::any_of(globs, [&](const std::string& glob) { return matches_glob(glob, key); });
  };
  for (const auto& [key, value] : args.entries()) {
    if (!key.is_text() || !is_set(value) || dialect.at("needs").has(key) || dialect.at("settings").has(key)) continue;
    if (is_in("may_matter", key.as_text()) && !is_in("harmless", key.as_text()))
      return fmt::format("{}: {}", key.as_text(), describe(value));
  }
  return std::nullopt;
}

/// None if the model is to keep Megatron's names.
Value config_for_job(Checkpoint& checkpoint, const Family& family, Value given, Catalog& catalog, bool is_lenient) {
  const Value& args = checkpoint.facts.model_settings;
  const Value dialect = family.in(Dialect::megatron);
  if (const auto setting = unmet_need(dialect.at("needs"), args)) {
    if (is_lenient) return {};
    throw input_error("has the setting '{}', which transformers' {} lacks; --to safetensors keeps Megatron's names",
                      *setting, family.data.at("class").as_text());
  }
  if (const auto setting = unknown_setting(dialect, args)) {
    if (!is_lenient)
      throw input_error(
          "has the setting '{}', which reshard does not know, and which may change what the model computes; "
          "--allow-mismatch exports it anyway",
          *setting);
    checkpoint.notes.unchecked("the setting '{}' may change what the model computes", *setting);
  }
  const int64_t rows = vocabulary_rows(checkpoint);
  const std::optional<int64_t> vocabulary = true_vocabulary(args, rows);
  Value made = config_from(family, Dialect::megatron, facts_of_args(args, checkpoint, vocabulary.value_or(rows)));
  if (given.is_none()) {
    set_config(checkpoint, made, catalog);
    checkpoint.notes.remark(
        "{} is made from the job's args, which name no special tokens; --config takes a folder with the tokenizer",
        config_name);
    if (!vocabulary)
      checkpoint.notes.guessed("the files do not record the size of the vocabulary, so its padding stays");
    return made;
  }
  std::optional<std::string> fault = disagreement(dialect.at("must_agree"), given, made);
  if (const auto setting = unmet_need(dialect.at("config_needs"), given))
    fault = fmt::format("it has '{}', which the job had not", *setting);
  if (const Value size = given.get("vocab_size"); size.is_integer() && size.as_integer() < vocabulary)
    fault = fmt::format("vocab_size is {}, but the job had {}", size.as_integer(), vocabulary.value_or(0));
  if (fault && !is_lenient)
    throw input_error("contradicts {}: {}; mend that file, or remove it to have one made from the job's args",
                      config_name, *fault);
  if (fault) checkpoint.notes.unchecked("in {}, {}", config_name, *fault);
  // The rows of queries, keys and values lie as the job had them, whatever the config says.
  for (const char* key : {"num_attention_heads", "num_key_value_heads"}) given.set(key, made.at(key));
  return given;
}

}  // namespace

void from_megatron(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Value& args = checkpoint.facts.model_settings;
  Value config = config_of(checkpoint, catalog);
  const Family of_job = Family::for_settings(Dialect::megatron, args, config);
  if (!args.empty()) config = config_for_job(checkpoint, of_job, config, catalog, is_lenient);
  if (config.is_none()) return;
  const int64_t rows = vocabulary_rows(checkpoint);
  set_vocabulary_rows(checkpoint, std::min(find_size("vocab_size", config).value_or(rows), rows), catalog);
  change_names(checkpoint, [](const std::string& name) {
    return contains(name, "_extra_state") ? std::nullopt : std::optional(name);
  });
  const Family of_config = Family::of(config);
  to_hub(checkpoint, of_config.has(Dialect::megatron) ? of_config : of_job, Dialect::megatron, config, catalog);
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (!is_lenient && !tensor.name.starts_with(of_job.data.at("prefix").as_text()) &&
        tensor.name != of_job.data.at("head").as_text())
      throw input_error(
          "has '{}', for which transformers' model has no place; leave it out with --exclude if the model does not "
          "need it",
          tensor.name);
  }
}

Value to_megatron(Checkpoint& checkpoint, bool has_names, Catalog& catalog) {
  if (checkpoint.main().tensors.empty()) throw input_error("has no model, by which Megatron arranges its optimizer");
  if (has_names && !checkpoint.facts.model_settings.empty()) return {};
  const Value config = needed_config(checkpoint, catalog, "megatron");
  const Family family = family_with(Dialect::megatron, config);
  if (!has_names) from_hub(checkpoint, family, Dialect::megatron, config, "Megatron", catalog);
  Value args = settings_from(family, Dialect::megatron, facts_for_args(config, checkpoint), "Megatron's GPT");
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (tensor.name.starts_with(family.data.at("prefix").as_text()) || tensor.name.starts_with("score."))
      throw input_error("has '{}', for which Megatron's GPT has no place; leave it out with --exclude", tensor.name);
  }
  return args;
}

}  // namespace reshard::family
