#include "family/maxtext.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "family/translation.hpp"
#include "transform/naming.hpp"

namespace reshard::family {
namespace {

constexpr std::string_view maxtext_embedding = "token_embedder.embedding";
constexpr std::string_view maxtext_head = "decoder.logits_dense.kernel";

/// What the saved tree puts around the name of each parameter.
struct Wrapping {
  std::string start = "params.params.";
  std::string end;
};

std::optional<Wrapping> wrapping_of(const Checkpoint& checkpoint) {
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const size_t at = tensor.name.find(maxtext_embedding);
    if (at == std::string::npos || !matches_glob("?(*.)token_embedder.embedding?(.value)", tensor.name)) continue;
    Wrapping wrapping{tensor.name.substr(0, at), tensor.name.substr(at + maxtext_embedding.size())};
    if (has_tensor(checkpoint, wrapping.start + "decoder.decoder_norm.scale" + wrapping.end)) return wrapping;
  }
  return std::nullopt;
}

bool is_random_state(const std::string& name) { return contains(name, ".rngs."); }

/// Leaves bare names and separate layers.
void unwrap_and_unscan(Checkpoint& checkpoint, const Wrapping& wrapping, Catalog& catalog) {
  change_names(checkpoint, [&](const std::string& name) -> std::optional<std::string> {
    if (is_random_state(name)) {
      checkpoint.notes.dropped("the state of MaxText's random generators");
      return std::nullopt;
    }
    if (!name.starts_with(wrapping.start) || !name.ends_with(wrapping.end)) return name;
    return name.substr(wrapping.start.size(), name.size() - wrapping.start.size() - wrapping.end.size());
  });
  translate(checkpoint, rules_for(Value::dict(), {"maxtext-scan"}), Direction::forward, catalog);
}

/// MaxText computes Llama 3.1's rotary scaling only in the class that turns neighbouring rows. No other config tells.
std::string rotary_order(const Value& config, const std::string& given, const std::string& recorded, Notes& notes) {
  if (!given.empty() && !recorded.empty() && given != recorded)
    throw usage_error("--rotary {} contradicts the checkpoint, which was imported with --rotary {}", given, recorded);
  if (!given.empty() || !recorded.empty()) return given.empty() ? recorded : given;
  if (normalised_config(config).get("rope_scaling").get("rope_type") != "llama3")
    throw usage_error(
        "MaxText has two orders for the rows of Llama's queries and keys, and neither its files nor {} tell which one "
        "the job uses; add --rotary pairs if the job's model_name or rope_type starts with llama3.1, and --rotary "
        "halves if not",
        config_name);
  notes.remark(
      "{} has Llama 3.1's rotary scaling, which MaxText applies only if the job's model_name or rope_type starts with "
      "llama3.1; for any other job, add --rotary halves",
      config_name);
  return "pairs";
}

void note_other_scaling(const Value& config, const std::string& order, Notes& notes) {
  const Value scaling = normalised_config(config).get("rope_scaling");
  if (scaling.get("rope_type") != "llama3") return;
  const auto is_as_in_maxtext = [&](const Value::Entry& entry) {
    return !entry.second.is_number() ||
           (scaling.get(entry.first).is_number() && scaling.at(entry.first).as_number() == entry.second.as_number());
  };
  if (const Value fixed = llama3_scaling(8);
      order != "pairs" || !std::ranges::all_of(fixed.entries(), is_as_in_maxtext))
    notes.unchecked(
        "the logits will differ, since MaxText cannot compute the rotary scaling of {}: it has only Llama 3.1's, with "
        "the factor 8 and with --rotary pairs",
        config_name);
}

/// With the key `rotary`, for the conditions of the family's rules. `of_maxtext` is the side that has MaxText's names.
Value config_for_rules(const Value& config, const Family& family, const DialectOptions& options,
                       const Checkpoint* of_maxtext, Notes& notes) {
  Value result = config.shallow_copy();
  if (family.in(Dialect::maxtext).get("has_two_rotary_orders") == true) {
    const std::string order =
        rotary_order(config, options.rotary, of_maxtext != nullptr ? of_maxtext->facts.rotary : "", notes);
    note_other_scaling(config, order, notes);
    result.set("rotary", order);
  } else if (options.rotary == "pairs") {
    throw usage_error("--rotary pairs does not apply to {}, whose rows MaxText keeps in halves", family.name);
  }
  if (family.completed(config).get("tie_word_embeddings") == true)
    notes.remark(
        "the embedding is tied, so the logits agree only if MaxText's job sets normalize_embedding_logits to false");
  return result;
}

}  // namespace

bool has_names_of_maxtext(const Checkpoint& checkpoint) { return wrapping_of(checkpoint).has_value(); }

void from_maxtext(Checkpoint& checkpoint, Catalog& catalog, const DialectOptions& options) {
  if (options.is_lenient && !Family::of(config_of(checkpoint, catalog)).has(Dialect::maxtext)) return;
  const Value config = needed_config(checkpoint, catalog, "a model of MaxText");
  const Family family = family_with(Dialect::maxtext, config);
  unwrap_and_unscan(checkpoint, wrapping_of(checkpoint).value(), catalog);
  to_hub(checkpoint, family, Dialect::maxtext, config_for_rules(config, family, options, &checkpoint, checkpoint.notes),
         catalog);
}

void to_maxtext(Checkpoint& checkpoint, const Checkpoint* like, Catalog& catalog, const DialectOptions& options) {
  if (const std::optional<Wrapping> own = wrapping_of(checkpoint)) {
    if (like != nullptr && !like->facts.rotary.empty() && !checkpoint.facts.rotary.empty() &&
        like->facts.rotary != checkpoint.facts.rotary)
      throw input_error("has its rotary rows in {}, and the template in {}; export it with --to hf first",
                        checkpoint.facts.rotary, like->facts.rotary);
    unwrap_and_unscan(checkpoint, *own, catalog);
  } else {
    const Value config = needed_config(checkpoint, catalog, "maxtext");
    const Family family = family_with(Dialect::maxtext, config);
    const Value with_order = config_for_rules(config, family, options, like, checkpoint.notes);
    checkpoint.facts.rotary = with_order.has("rotary") ? with_order.at("rotary").as_text() : "";
    from_hub(checkpoint, family, Dialect::maxtext, with_order, "MaxText", catalog, options.are_equal);
    const bool is_tied = family.completed(config).get("tie_word_embeddings") == true;
    change_names(checkpoint, [&](const std::string& name) {
      if (!name.starts_with("decoder.") && name != maxtext_embedding)
        throw input_error("has '{}', for which MaxText's {} has no place", name, family.name);
      return is_tied && name == maxtext_head ? std::nullopt : std::optional(name);
    });
  }
  const auto is_of_one_layer = [](const Tensor& tensor) { return contains(tensor.name, "decoder.layers_0."); };
  if (like != nullptr ? std::ranges::none_of(like->main().tensors, is_of_one_layer) : !options.separates_layers)
    translate(checkpoint, rules_for(Value::dict(), {"maxtext-scan"}), Direction::backward, catalog);
  const Wrapping wrapping = like != nullptr ? wrapping_of(*like).value() : Wrapping();
  change_names(checkpoint, [&](const std::string& name) { return wrapping.start + name + wrapping.end; });
  if (like == nullptr) return;
  for (const Tensor& place : like->main().tensors) {
    if (!is_random_state(place.name)) continue;
    checkpoint.main().tensors.push_back(place);
    checkpoint.notes.remark("the random generators have the template's state");
  }
}

}  // namespace reshard::family
