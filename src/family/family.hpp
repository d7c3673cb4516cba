/// All that is known of one architecture, from its file in `data/`. docs/adding-a-family.md specifies those files.
///
/// A dialect is one framework's names and packing for a model. Each maps both ways to one hub, which is what
/// transformers saves, so a new family or dialect costs one mapping.
#pragma once

#include <optional>

#include "transform/rules/rules.hpp"

namespace reshard::family {

/// The key of a config that names its family.
inline constexpr const char* type_key = "model_type";

enum class Dialect : std::uint8_t {
  hub,
  megatron,
  torchtitan,
  meta,
  olmo,
  olmo_core,
  smp,
  maxtext,
};

[[nodiscard]] std::string_view name_of(Dialect dialect);

struct Family {
  /// By its `model_type`. For a type that has no file, it is the family "any", with what holds for most models.
  [[nodiscard]] static Family of(const Value& config);
  [[nodiscard]] static std::vector<Family> all_with(Dialect dialect);
  /// The one that a framework's settings describe: of those whose `when` holds, the one that asks the most.
  /// `config` breaks a tie.
  [[nodiscard]] static Family for_settings(Dialect dialect, const Value& settings, const Value& config);

  /// The entries of a dict of the file, which may be absent.
  [[nodiscard]] std::vector<Value::Entry> entries(const char* key) const { return entries_of(data.get(key)); }
  /// None if the family has no such dialect.
  [[nodiscard]] Value in(Dialect dialect) const { return data.get("dialects").get(name_of(dialect)); }
  [[nodiscard]] bool has(Dialect dialect) const { return !in(dialect).is_none(); }
  /// From the dialect to the hub.
  [[nodiscard]] Rules rules(Dialect dialect, const Value& config) const;
  /// The config with the defaults of its class, without what that ignores, and with the family's own sizes.
  [[nodiscard]] Value completed(const Value& config) const;

  [[nodiscard]] static std::vector<Value::Entry> entries_of(const Value& dict) {
    return dict.is_none() ? std::vector<Value::Entry>() : dict.entries();
  }

  std::string name;
  Value data;
};

/// That of the language model, which is the config itself unless the model has a tower.
[[nodiscard]] Value text_config_of(const Value& config);
/// With the language model's keys at the top, and the tower's as `vision_config.<key>`.
[[nodiscard]] Value flat_config(const Value& config);

/// As Python would take it in a condition.
[[nodiscard]] bool is_set(const Value& value);

}  // namespace reshard::family
