#include "family/meta.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/rule_sets.hpp"
#include "family/translation.hpp"
#include "pytorch/replicas.hpp"

namespace reshard::family {
namespace {

/// Meta's code has this one built in.
constexpr double scaling_factor = 8;
constexpr const char* distinct_key = "reshard_distinct_kv_heads";

/// The params, with what they leave to the tensors and to Meta's code.
Value facts_of_params(const MetaParams& params, Checkpoint& checkpoint, const Catalog& catalog) {
  const TensorIndex model(checkpoint.main().tensors);
  const int64_t vocabulary = length_of_matrix(checkpoint, meta_embedding, 0);
  const Tensor* output = model.find("output.weight");
  const bool is_scaled = params.all.get("use_scaled_rope") == true;
  const int64_t usual_positions = vocabulary >= 128000 ? 8192 : 4096;
  const int64_t positions = params.all.has("max_seq_len") ? params.count("max_seq_len")
                            : is_scaled                   ? 131072
                                                          : usual_positions;
  checkpoint.notes.guessed(
      "config.json is made from {}, with {} positions{} and no special tokens; --config takes another",
      meta_params_name, positions, is_scaled ? ", a rotary factor of 8" : "");
  return with_entries(
      params.all,
      {{"embedding_rows", vocabulary},
       {"mlp_width", length_of_matrix(checkpoint, "layers.0.feed_forward.w2.weight", 1)},
       {"distinct_kv_heads", params.key_value_heads()},
       {"positions", positions},
       {"rope_scaling", is_scaled ? llama3_scaling(scaling_factor) : Value()},
       {"is_tied", output != nullptr && have_equal_content(*model.find(meta_embedding), *output, catalog) == true}});
}

/// The code takes 8/3 of dim, scales that, and rounds it up to `multiple_of`. None if it needs no scaling.
Value mlp_multiplier(const MetaParams& sizes) {
  const int64_t usual = 8 * sizes.count("hidden_size") / 3;
  const int64_t width = sizes.count("intermediate_size");
  return usual > width ? Value(static_cast<double>(width) / static_cast<double>(usual)) : Value();
}

Value params_for(const Family& family, const Value& config, Notes& notes) {
  const MetaParams sizes{normalised_config(config)};
  const Value& scaling = sizes.all.at("rope_scaling");
  if (const int64_t usual = sizes.count("hidden_size") / sizes.count("num_attention_heads");
      !config.get("head_dim").is_none() && config.at("head_dim") != usual)
    throw input_error("its config has the head_dim {}, but Meta's Llama always has {}", describe(config.at("head_dim")),
                      usual);
  if (!scaling.is_none() && scaling != llama3_scaling(scaling.at("factor").as_number()))
    throw input_error("its config has the rotary scaling {}, which Meta's Llama lacks", describe(scaling));
  if (!scaling.is_none() && scaling != llama3_scaling(scaling_factor))
    notes.remark("{} has no place for the factor of the rotary scaling, which Meta's code takes to be 8",
                 meta_params_name);
  for (const auto& [key, words] : Family::entries_of(family.in(Dialect::meta).get("has_no_place_for"))) {
    if (is_set(config.get(key))) notes.remark("{} has no place for {}", meta_params_name, words.as_text());
  }
  const Value facts = with_entries(sizes.all, {{"mlp_multiplier", mlp_multiplier(sizes)},
                                               {"is_rope_scaled", scaling.is_none() ? Value() : Value(true)}});
  return settings_from(family, Dialect::meta, facts, "Meta's Llama");
}

void drop_params(Checkpoint& checkpoint) {
  std::erase_if(checkpoint.side_files, [](const SideFile& file) { return file.content.name == meta_params_name; });
}

}  // namespace

MetaParams MetaParams::of(const Checkpoint& checkpoint, const Catalog& catalog) {
  const std::optional<std::string_view> text = checkpoint.side_text(meta_params_name, catalog);
  if (!text)
    throw input_error("lacks {}, which gives the number of heads; put it beside the weights", meta_params_name);
  try {
    const MetaParams params{parse_python_json(*text)};
    if (params.count("n_heads") % params.key_value_heads() != 0 || params.head_size() == 0)
      throw input_error("its dim, n_heads and n_kv_heads do not fit each other");
    return params;
  } catch (const Error& error) {
    throw input_error("{}: {}", meta_params_name, error.problem());
  }
}

int64_t MetaParams::count(const char* key) const {
  const Value value = all.get(key);
  if (value.is_integer() && value.as_integer() > 0 && value.as_integer() <= INT32_MAX) return value.as_integer();
  throw input_error("expected a positive number for {}, found {}", key, describe(value));
}

int64_t MetaParams::key_value_heads() const {
  if (all.has(distinct_key)) return count(distinct_key);
  return count(all.get("n_kv_heads").is_none() ? "n_heads" : "n_kv_heads");
}

MetaParams MetaParams::for_ranks(int64_t ranks) const {
  const int64_t heads = key_value_heads();
  MetaParams params{all.without({distinct_key})};
  if (ranks > heads || all.has(distinct_key)) params.all.set("n_kv_heads", std::max(ranks, heads));
  if (ranks > heads) params.all.set(distinct_key, heads);
  return params;
}

Rules MetaParams::split_rules(int64_t embedding_axis, const Value& own_rules) const {
  const Value built_in = Family::for_settings(Dialect::meta, all, {}).in(Dialect::meta).at("rules");
  Rules rules = rules_for(with_entries(all, {{"embedding_axis", embedding_axis}}), {own_rules});
  add_rules(rules, built_in.items());
  return rules;
}

bool is_key_or_value(const std::string& name) { return matches_glob("layers.*.attention.w[kv].weight", name); }

void from_meta(Checkpoint& checkpoint, Catalog& catalog) {
  const MetaParams params = MetaParams::of(checkpoint, catalog);
  if (checkpoint.side_file(config_name) == nullptr)
    set_config(checkpoint,
               config_from(Family::for_settings(Dialect::meta, params.all, {}), Dialect::meta,
                           facts_of_params(params, checkpoint, catalog)),
               catalog);
  const Value config = config_of(checkpoint, catalog);
  // The rows of queries and keys are turned head by head.
  if (const Value heads = config.get("num_attention_heads"); heads != params.count("n_heads"))
    throw input_error("has {} heads according to {}, but {} according to {}", params.count("n_heads"), meta_params_name,
                      describe(heads), config_name);
  drop_params(checkpoint);
  if (const Family family = Family::of(config); family.has(Dialect::meta))
    to_hub(checkpoint, family, Dialect::meta, config, catalog);
}

Value to_meta(Checkpoint& checkpoint, bool has_names, Catalog& catalog, const AreEqual& are_equal) {
  if (has_names && checkpoint.side_file(meta_params_name) != nullptr) return {};
  drop_params(checkpoint);
  const Value config = needed_config(checkpoint, catalog, "meta");
  const Family family = family_with(Dialect::meta, config);
  Value params = params_for(family, config, checkpoint.notes);
  if (!has_names) from_hub(checkpoint, family, Dialect::meta, config, "Meta's code", catalog, are_equal);
  return params;
}

}  // namespace reshard::family
