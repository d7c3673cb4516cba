#include "family/dialects.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/maxtext.hpp"
#include "family/megatron.hpp"
#include "family/meta.hpp"
#include "family/olmo.hpp"
#include "family/olmo_core.hpp"
#include "family/torchtitan.hpp"
#include "family/translation.hpp"
#include "transform/naming.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

/// `spellings` leads from patterns to others, and the first that matches counts.
void respell(Checkpoint& checkpoint, const Value& spellings) {
  std::vector<std::pair<Pattern, Pattern>> patterns;
  for (const auto& [from, to] : Family::entries_of(spellings)) patterns.emplace_back(from.as_text(), to.as_text());
  if (patterns.empty()) return;
  change_names(checkpoint, [&](const std::string& name) {
    for (const auto& [from, to] : patterns) {
      if (const std::optional<Captures> captures = from.match(name)) return to.fill(*captures);
    }
    return name;
  });
}

void drop_wrapper(Checkpoint& checkpoint) {
  const std::string prefix = std::exchange(checkpoint.facts.wrapper_prefix, "");
  if (prefix.empty()) return;
  change_names(checkpoint,
               [&](const std::string& name) { return name.substr(name.starts_with(prefix) ? prefix.size() : 0); });
  checkpoint.notes.remark("the wrapper's '{}' is left out of the names", prefix);
}

void keep_what_transformers_saves(Checkpoint& checkpoint, const Family& family) {
  for (const auto& entry : family.entries("not_saved")) {
    const auto is_one = [&](const Tensor& tensor) { return matches_glob(entry.first.as_text(), tensor.name); };
    if (std::erase_if(checkpoint.main().tensors, is_one) != 0) checkpoint.notes.dropped("{}", entry.second.as_text());
  }
}

void leave_dialect(Checkpoint& checkpoint, Dialect dialect, Catalog& catalog, const DialectOptions& options) {
  if (dialect == Dialect::megatron) from_megatron(checkpoint, catalog, options.is_lenient);
  if (dialect == Dialect::torchtitan) from_torchtitan(checkpoint, catalog, options);
  if (dialect == Dialect::maxtext) from_maxtext(checkpoint, catalog, options);
  if (dialect == Dialect::meta) from_meta(checkpoint, catalog);
  if (dialect == Dialect::olmo) from_olmo(checkpoint, catalog, options.is_lenient);
  if (dialect == Dialect::olmo_core) from_olmo_core(checkpoint, catalog, options.is_lenient);
}

}  // namespace

Dialect dialect_of(const Checkpoint& checkpoint, const Value& config) {
  const Family family = Family::of(config);
  if (has_tensor(checkpoint, megatron_embedding)) return Dialect::megatron;
  if (has_names_of_maxtext(checkpoint)) return Dialect::maxtext;
  if (has_tensor(checkpoint, meta_embedding) && checkpoint.side_file(meta_params_name) != nullptr) return Dialect::meta;
  if (has_tensor(checkpoint, olmo_telltale) && (!config.has("model_type") || family.has(Dialect::olmo)))
    return Dialect::olmo;
  if (has_tensor(checkpoint, olmo_core_telltale) && (!config.has("model_type") || family.has(Dialect::olmo_core)))
    return Dialect::olmo_core;
  return family.has(Dialect::torchtitan) && has_names_of_torchtitan(checkpoint) ? Dialect::torchtitan : Dialect::hub;
}

Value to_dialect(Checkpoint& checkpoint, Dialect wanted, Catalog& catalog, const DialectOptions& options) {
  if (wanted == Dialect::hub) {
    if (!options.keeps_wrapper) drop_wrapper(checkpoint);

    const Dialect own = options.names_are_given ? Dialect::hub : dialect_of(checkpoint, config_of(checkpoint, catalog));
    leave_dialect(checkpoint, own, catalog, options);
    keep_what_transformers_saves(checkpoint, Family::of(config_of(checkpoint, catalog)));
    return {};
  }
  const Dialect own = dialect_of(checkpoint, config_of(checkpoint, catalog));
  const bool has_names = own == wanted || (wanted == Dialect::meta && has_tensor(checkpoint, meta_embedding) &&
                                           !has_tensor(checkpoint, "lm_head.weight"));
  if (!has_names) leave_dialect(checkpoint, own, catalog, {.are_equal = options.are_equal, .rotary = options.rotary});
  if (wanted == Dialect::maxtext) {
    to_maxtext(checkpoint, nullptr, catalog, options);
    return {};
  }
  if (wanted == Dialect::megatron) return to_megatron(checkpoint, has_names, catalog, options.are_equal);
  if (wanted == Dialect::meta) return to_meta(checkpoint, has_names, catalog, options.are_equal);
  const Value config = needed_config(checkpoint, catalog, name_of(wanted));
  if (!has_names)
    from_hub(checkpoint, family_with(wanted, config), wanted, config, name_of(wanted), catalog, options.are_equal);
  return {};
}

void read_as(Checkpoint& checkpoint, Dialect dialect, const Value& config, Catalog& catalog) {
  const Family family = Family::of(config);
  if (!family.has(dialect)) return;
  respell(checkpoint, family.in(dialect).get("spellings"));
  apply_rules(checkpoint, family, dialect, config, Direction::forward, catalog);
}

}  // namespace reshard::family
