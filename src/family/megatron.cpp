#include "family/megatron.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/megatron_facts.hpp"
#include "family/megatron_halves.hpp"
#include "family/translation.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

Value config_of_args(const Family& family, const Value& facts, int64_t vocabulary) {
  const Value scaling = rope_scaling_of_args(facts);
  // For a class that scales unless it is told not to.
  const Value plain =
      scaling.is_none() ? Value::dict({{"rope_type", "default"}, {"rope_theta", facts.at("global_base")}}) : Value();
  return config_from(
      family, Dialect::megatron,
      with_entries(facts, {{"vocabulary", vocabulary}, {"rope_scaling", scaling}, {"plain_rope", plain}}));
}

/// What no config can put right, since the two frameworks differ in their code.
void note_differences(const Family& family, const Value& args, Notes& notes) {
  const Value counted = family.in(Dialect::megatron).get("group_score_counts");
  const std::optional<int64_t> own = find_size("moe_router_topk/moe_router_group_topk", args);
  if (own && counted.is_integer() && counted != *own &&
      args.get("moe_router_group_topk") != args.get("moe_router_num_groups"))
    notes.unchecked(
        "Megatron scores a group of experts by its top {}, and transformers by its top {}, so the two may choose other "
        "experts",
        *own, counted.as_integer());
  const Value factor = args.get("rope_scaling_factor");
  if (is_set(args.get("use_rope_scaling")) && factor.is_number() && factor.as_number() != 8)
    notes.remark("the rotary scaling has the factor {}, but pretrain_gpt.py computes with 8 up to megatron-core 0.19",
                 describe(factor));
}

/// It holds the scales of FP8, or nothing.
void drop_extra_state(Part& model) {
  constexpr std::string_view mark = "_extra_state";
  std::erase_if(model.tensors, [&](const Tensor& tensor) { return contains(tensor.name, mark); });
  Value others = Value::dict();
  for (const auto& [key, value] : model.extras.entries()) {
    if (!key.is_text() || !contains(key.as_text(), mark)) others.set(key, value);
  }
  model.extras = others;
}

/// Whether one `side` of some rule has that name.
bool is_among(const Rules& rules, std::vector<Pattern> Rule::* side, const std::string& name) {
  return std::ranges::any_of(rules.all(), [&](const Rule& rule) {
    return std::ranges::any_of(rule.*side, [&](const Pattern& pattern) { return pattern.match(name).has_value(); });
  });
}

Family family_of_job(const Checkpoint& checkpoint, const Value& config) {
  const Value& args = checkpoint.facts.model_settings;
  return Family::for_settings(Dialect::megatron, args.empty() ? args : facts_of_args(args, checkpoint), config);
}

/// A model without positions is of a family that is hybrid itself.
bool is_gpt_in_halves(const Checkpoint& checkpoint) {
  return checkpoint.facts.model_settings.get("position_embedding_type") != "none" && has_half_layers(checkpoint);
}

void make_gpt(Checkpoint& checkpoint) {
  Value& args = checkpoint.facts.model_settings;
  const Value changed = join_half_layers(checkpoint, args.empty() ? Value::dict() : args);
  if (!args.empty()) args = changed;
}

}  // namespace

Value config_for_job(const Checkpoint& checkpoint, Value given, bool is_lenient, Notes& notes) {
  if (is_gpt_in_halves(checkpoint)) {
    Checkpoint gpt = checkpoint;
    make_gpt(gpt);
    return config_for_job(gpt, std::move(given), is_lenient, notes);
  }
  const Family family = family_of_job(checkpoint, given);
  const Value dialect = family.in(Dialect::megatron);
  const Value args = with_defaults(dialect, checkpoint.facts.model_settings);
  const Value facts = facts_of_args(args, checkpoint);
  if (const auto setting = unmet_need(dialect.at("needs"), facts)) {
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
    notes.unchecked("the setting '{}' may change what the model computes", *setting);
  }
  note_differences(family, args, notes);
  const int64_t rows = vocabulary_rows(checkpoint);
  const std::optional<int64_t> vocabulary = true_vocabulary(args, rows);
  Value made = config_of_args(family, facts, vocabulary.value_or(rows));
  if (given.is_none()) {
    notes.remark(
        "{} is made from the job's args, which name no special tokens; --config takes a folder with the tokenizer",
        config_name);
    if (!vocabulary) notes.guessed("the files do not record the size of the vocabulary, so its padding stays");
    return made;
  }
  std::optional<std::string> fault = disagreement(dialect, given, made);
  if (const auto setting = unmet_need(dialect.at("config_needs"), stated_facts(given)))
    fault = fmt::format("it has '{}', which the job did not have", *setting);
  if (const Value size = text_config_of(given).get("vocab_size");
      size.is_integer() && size.as_integer() < vocabulary && args.get("should_pad_vocab") != false)
    fault = fmt::format("vocab_size is {}, but the job had {}", size.as_integer(), vocabulary.value_or(0));
  if (fault && !is_lenient)
    throw input_error("contradicts {}: {}; mend that file, or remove it to have one made from the job's args",
                      config_name, *fault);
  if (fault) notes.unchecked("in {}, {}", config_name, *fault);
  // The rows of queries, keys and values lie as the job had them, whatever the config says.
  for (const char* key : {"num_attention_heads", "num_key_value_heads"})
    text_config_of(given).set(key, text_config_of(made).at(key));
  return given;
}

void from_megatron(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  if (is_gpt_in_halves(checkpoint)) make_gpt(checkpoint);
  const Value& args = checkpoint.facts.model_settings;
  Value config = config_of(checkpoint, catalog);
  const Family of_job = family_of_job(checkpoint, config);
  if (!args.empty()) config = config_for_job(checkpoint, config, is_lenient, checkpoint.notes);
  if (config.is_none()) return;
  if (checkpoint.side_file(config_name) == nullptr) set_config(checkpoint, config, catalog);
  const int64_t rows = vocabulary_rows(checkpoint);
  set_vocabulary_rows(checkpoint, std::min(find_size("vocab_size", text_config_of(config)).value_or(rows), rows),
                      catalog);
  drop_extra_state(checkpoint.main());
  const Family of_config = Family::of(config);
  const Family& family = of_config.has(Dialect::megatron) ? of_config : of_job;
  to_hub(checkpoint, family, Dialect::megatron, config, catalog);
  const Rules rules = family.rules(Dialect::megatron, config);
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (!is_lenient && !tensor.name.starts_with(family.data.at("prefix").as_text()) &&
        !is_among(rules, &Rule::to, tensor.name))
      throw input_error(
          "has '{}', for which transformers' model has no place; leave it out with --exclude if the model does not "
          "need it",
          tensor.name);
  }
}

Value to_megatron(Checkpoint& checkpoint, bool has_names, Catalog& catalog, const AreEqual& are_equal) {
  if (checkpoint.main().tensors.empty())
    throw input_error("has no model, which Megatron needs to lay out its optimizer");
  if (has_names && !checkpoint.facts.model_settings.empty()) return {};
  const Value config = needed_config(checkpoint, catalog, "megatron");
  const Family family = family_with(Dialect::megatron, config);
  if (!has_names) from_hub(checkpoint, family, Dialect::megatron, config, "Megatron", catalog, are_equal);
  const Value facts = facts_for_args(config, checkpoint);
  Value args = settings_from(family, Dialect::megatron, facts, "Megatron's GPT");
  const Value rotary = rotary_args(facts.at("rope_scaling"), is_set(args.get("multi_latent_attention")));
  for (const auto& [key, value] : rotary.entries()) {
    if (!args.at("rotary_base").is_sequence()) args.set(key, value);
  }
  const Value back = config_of_args(family, facts_of_args(args, checkpoint), vocabulary_rows(checkpoint));
  if (const auto fault = disagreement(family.in(Dialect::megatron), config, back))
    throw input_error("has a config that Megatron's GPT cannot follow: {}",
                      replace_all(*fault, "the job had", "a job would have"));
  note_differences(family, args, checkpoint.notes);
  const Rules rules = family.rules(Dialect::megatron, config);
  const bool has_mtp_apart = family.in(Dialect::megatron).get("copies").has("mtp");
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (tensor.name.starts_with(family.data.at("prefix").as_text()) || tensor.name.starts_with("score.") ||
        (has_mtp_apart && tensor.name.starts_with("mtp.") && !contains(tensor.name, ".mtp_model_layer.") &&
         !is_among(rules, &Rule::match, tensor.name)))
      throw input_error("has '{}', for which Megatron's GPT has no place; leave it out with --exclude", tensor.name);
  }
  return args;
}

}  // namespace reshard::family
