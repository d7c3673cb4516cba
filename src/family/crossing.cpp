#include "family/crossing.hpp"

#include <algorithm>
#include <array>

#include "family/config.hpp"
#include "family/maxtext.hpp"
#include "family/megatron.hpp"
#include "family/megatron_halves.hpp"
#include "family/torchtitan.hpp"
#include "family/transformers/alignment.hpp"
#include "family/translation.hpp"

namespace reshard::family {
namespace {

bool has_all_names_of(const Checkpoint& checkpoint, const Checkpoint& like) {
  const TensorIndex own(checkpoint.main().tensors);
  return std::ranges::all_of(like.main().tensors,
                             [&](const Tensor& tensor) { return own.find(tensor.name) != nullptr; });
}

/// None unless it is one of transformers.
Value model_config_of(const Checkpoint& checkpoint, const Catalog& catalog) {
  Value config;
  attempt([&] { config = config_of(checkpoint, catalog); });
  return config.has("model_type") ? config : Value();
}

/// A job of Megatron's tells all but how much of its vocabulary is padding, which the source then shows.
Value config_for_template(const Checkpoint& checkpoint, const Checkpoint& like, const Value& given, Notes& notes) {
  Notes own_notes;
  Value config =
      blame("the template", [&] { return config_for_job(like, given, false, given.is_none() ? own_notes : notes); });
  const int64_t rows = vocabulary_rows(like);
  if (!given.is_none() || true_vocabulary(like.facts.model_settings, rows)) return config;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if ((tensor.name == "tok_embeddings.weight" || tensor.name.ends_with("embed_tokens.weight") ||
         tensor.name.ends_with(".embeddings.weight")) &&
        tensor.shape.size() == 2)
      text_config_of(config).set("vocab_size", std::min(tensor.shape[0], rows));
  }
  return config;
}

}  // namespace

bool cross_to_dialect_of(Checkpoint& checkpoint, const Checkpoint& like, Catalog& catalog,
                         const DialectOptions& options) {
  const bool is_to_megatron = has_tensor(like, megatron_embedding);
  if (checkpoint.main().tensors.empty() || has_all_names_of(checkpoint, like) ||
      (is_to_megatron && has_tensor(checkpoint, megatron_embedding)))
    return false;
  const Value own_config = model_config_of(checkpoint, catalog);
  Value config = own_config.is_none() ? model_config_of(like, catalog) : own_config;
  if (is_to_megatron && !like.facts.model_settings.empty())
    config = config_for_template(checkpoint, like, config, checkpoint.notes);
  const Dialect own = dialect_of(checkpoint, config);
  const bool is_to_torchtitan =
      has_names_of_torchtitan(like) && (config.is_none() || dialect_of(like, config) == Dialect::torchtitan);
  const bool is_to_maxtext = has_names_of_maxtext(like);
  if (!is_to_megatron && !is_to_torchtitan && !is_to_maxtext &&
      (own == Dialect::hub || dialect_of(like, config) != Dialect::hub))
    return false;
  if (config.is_none() && own == Dialect::hub) return false;
  if (own_config.is_none() && !config.is_none()) set_config(checkpoint, config, catalog);

  const bool keeps_dialect =
      (own == Dialect::torchtitan && is_to_torchtitan) || (own == Dialect::maxtext && is_to_maxtext);
  if (!keeps_dialect) to_dialect(checkpoint, Dialect::hub, catalog, options);
  config = config_of(checkpoint, catalog);
  if (is_to_megatron) {
    from_hub(checkpoint, family_with(Dialect::megatron, config), Dialect::megatron, config, "Megatron", catalog,
             options.are_equal);
    if (has_half_layers(like) && !has_tensor(checkpoint, megatron_hybrid_norm))
      std::ignore = split_into_half_layers(checkpoint, Value::dict());
    if (vocabulary_rows(like) > vocabulary_rows(checkpoint))
      set_vocabulary_rows(checkpoint, vocabulary_rows(like), catalog);
  } else if (is_to_torchtitan) {
    if (!keeps_dialect)
      from_hub(checkpoint, family_with(Dialect::torchtitan, config), Dialect::torchtitan, config, "torchtitan", catalog,
               options.are_equal);
    to_release_of(checkpoint, like, config, catalog);
  } else if (is_to_maxtext) {
    to_maxtext(checkpoint, &like, catalog, options);
  }
  return true;
}

void meet_at_hub(Checkpoint& a, Checkpoint& b, Catalog& catalog, const std::string& rotary) {
  const Value own_config = model_config_of(a, catalog);
  const Value config = own_config.is_none() ? model_config_of(b, catalog) : own_config;
  if (has_all_names_of(a, b) || dialect_of(a, config) == dialect_of(b, config)) return;
  std::array both{a, b};
  const bool have_met = attempt([&] {
    for (Checkpoint& one : both) {
      if (!config.is_none() && model_config_of(one, catalog).is_none()) set_config(one, config, catalog);
      to_dialect(one, Dialect::hub, catalog, {.rotary = rotary});
    }
    align_for_comparison(both[0], both[1], catalog);
  });
  if (!have_met) return;
  std::tie(both[0].side_files, both[1].side_files) = std::tie(a.side_files, b.side_files);
  std::tie(a, b) = std::tuple(std::move(both[0]), std::move(both[1]));
}

}  // namespace reshard::family
