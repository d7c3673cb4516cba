/// The formulas of the table of architectures, evaluated for one config.
///
/// A formula is a number or a truth value; the path of a key, as in "text_config.hidden_size"; a hole "{i}"; "$3" for
/// one of the file's `sizes`; null for what is unknown; or a list of an operator and its operands. The operators are
/// Python's `+ - * / // % ** == < int ceil and not len`, and these:
///
///     ["is", x, null or false]    ["if", condition, then, else]    ["has", list, x]    ["at", list, index]
///     ["among", x, texts for which it is true, texts for which it is false]
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "model/value.hpp"

namespace reshard::family {

/// The file of a model type in `architectures/`, or None.
[[nodiscard]] Value table_of(const Value& model_type);

/// That of the transformers which made the table.
[[nodiscard]] std::string version_of_table();

/// All results are nothing where the config does not tell them.
class Formulas {
 public:
  Formulas(Value table, Value config) : table_(std::move(table)), config_(std::move(config)) {}

  /// The part of the config under `key` is of another type than the table has seen there.
  void set_tower(const std::string& key, std::shared_ptr<const Formulas> tower) { towers_[key] = std::move(tower); }

  /// `numbers` are those in the holes `{i}`, `{j}` and so on.
  [[nodiscard]] std::optional<Value> value(const Value& formula, const Dims& numbers = {}) const;
  [[nodiscard]] std::optional<int64_t> size(const Value& formula, const Dims& numbers = {}) const;
  [[nodiscard]] std::optional<bool> holds(const Value& formula, const Dims& numbers = {}) const;

 private:
  [[nodiscard]] std::optional<Value> setting(std::string path) const;
  /// Null if the dict that would hold the key lacks it. Nothing if there is no such dict.
  [[nodiscard]] std::optional<const Value*> written(const std::string& path) const;

  Value table_;
  Value config_;
  std::map<std::string, std::shared_ptr<const Formulas>> towers_;
  mutable std::map<std::string, std::optional<Value>> settings_;
};

}  // namespace reshard::family
