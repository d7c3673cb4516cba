#include "family/olmo_core.hpp"

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/translation.hpp"

namespace reshard::family {
namespace {

/// Under dotted keys. Later releases call the attention a sequence mixer.
void add_settings(const Value& dict, const std::string& prefix, Value& settings) {
  for (const auto& [key, value] : dict.entries()) {
    const std::string name = prefix + (key == "sequence_mixer" ? "attention" : key.as_text());
    if (value.is_dict()) {
      add_settings(value, name + ".", settings);
    } else {
      settings.set(name, value);
    }
  }
}

/// Returns the config to go by.
Value config_for_experiment(Checkpoint& checkpoint, const Value& given, bool is_lenient) {
  const Value& settings = checkpoint.facts.model_settings;
  const Family family = Family::for_settings(Dialect::olmo_core, settings, given);
  const Value dialect = family.in(Dialect::olmo_core);
  const Value facts = with_defaults(dialect, settings);
  std::optional<std::string> setting = unmet_need(dialect.at("needs"), facts);
  if (!setting) setting = unknown_setting(dialect, facts);
  if (setting && !is_lenient)
    throw input_error(
        "has the setting '{}', which reshard does not know in transformers' {}; --allow-mismatch exports it anyway",
        *setting, family.data.at("class").as_text());
  if (setting) checkpoint.notes.unchecked("the setting '{}' may change what the model computes", *setting);
  if (given.is_none()) {
    if (!dialect.has("config")) return {};
    checkpoint.notes.remark(
        "{} is made from the experiment's config, which names no special tokens; --config takes a folder with the "
        "tokenizer",
        config_name);
    return config_from(family, Dialect::olmo_core, facts);
  }
  std::optional<std::string> fault;
  if (given.at("model_type") != family.name) {
    fault = fmt::format("model_type is {}, but the job had '{}'", describe(given.at("model_type")), family.name);
  } else if (dialect.has("config")) {
    fault = disagreement(dialect, given, config_from(family, Dialect::olmo_core, facts));
  } else {
    checkpoint.notes.unchecked("the windows and the rotary scaling in {} are not compared with the experiment's",
                               config_name);
  }
  if (fault && !is_lenient) throw input_error("contradicts {}: {}; mend that file", config_name, *fault);
  if (fault) checkpoint.notes.unchecked("in {}, {}", config_name, *fault);
  return given;
}

}  // namespace

void keep_experiment(Checkpoint& checkpoint, const Catalog& catalog) {
  if (!has_tensor(checkpoint, olmo_core_telltale)) return;
  Value model;
  attempt([&] { model = config_of(checkpoint, catalog).get("model"); });
  if (model.is_dict()) add_settings(model, "", checkpoint.facts.model_settings = Value::dict());
}

void from_olmo_core(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Value own = config_of(checkpoint, catalog);
  Value config = own.has("model_type") ? own : Value();
  if (!checkpoint.facts.model_settings.empty()) config = config_for_experiment(checkpoint, config, is_lenient);
  if (config.is_none() && is_lenient) return;
  if (config.is_none())
    throw usage_error(
        "reshard cannot make transformers' {} for this model of OLMo-core; give that file or its folder with --config",
        config_name);
  if (!own.has("model_type")) set_config(checkpoint, config, catalog);
  to_hub(checkpoint, family_with(Dialect::olmo_core, config), Dialect::olmo_core, config, catalog);
}

}  // namespace reshard::family
