#include "family/olmo.hpp"

#include "codec/yaml.hpp"
#include "family/config.hpp"
#include "family/key_map.hpp"
#include "family/translation.hpp"

namespace reshard::family {
namespace {

/// The settings, with OLMo's defaults and with what they leave to the tensors.
Value facts_of_olmo(const Value& model, const Family& family, const Checkpoint& checkpoint) {
  Value facts =
      with_entries(model, {{"embedding_rows", length_of_matrix(checkpoint, "transformer.wte.weight", 0)},
                           {"mlp_width", length_of_matrix(checkpoint, "transformer.blocks.0.ff_out.weight", 1)}});
  if (model.get("n_kv_heads").is_none() && model.get("multi_query_attention") == true) facts.set("n_kv_heads", 1);
  return with_defaults(family.in(Dialect::olmo), facts);
}

}  // namespace

void from_olmo(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Value model = parse_yaml(checkpoint.side_text("config.yaml", catalog).value_or("")).get("model");
  const Family family = Family::for_settings(Dialect::olmo, model, {});
  if (model.is_dict()) {
    const Value facts = facts_of_olmo(model, family, checkpoint);
    if (const auto setting = unmet_need(family.in(Dialect::olmo).at("needs"), facts)) {
      if (is_lenient) return;
      throw input_error(
          "has the setting '{}', which transformers' {} lacks; use --to olmo, which OLMo's own code loads", *setting,
          family.data.at("class").as_text());
    }
    if (checkpoint.side_file(config_name) == nullptr)
      set_config(checkpoint, config_from(family, Dialect::olmo, facts), catalog);
  }
  const Value config = config_of(checkpoint, catalog);
  const Family of_config = Family::of(config);
  if (!config.is_none())
    to_hub(checkpoint, of_config.has(Dialect::olmo) ? of_config : family, Dialect::olmo, config, catalog);
}

}  // namespace reshard::family
