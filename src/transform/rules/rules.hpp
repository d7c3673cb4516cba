/// Split rules: how tensor parallelism cuts each tensor, and what it is called and how it is turned elsewhere.
/// docs/guides/rules.md specifies their JSON.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint.hpp"
#include "transform/rules/pattern.hpp"
#include "transform/rules/steps.hpp"

namespace reshard {

/// Sizes stay as they were written, numbers or keys of the model's config, until they are needed.
struct Rule {
  std::string label;           ///< The set and the pattern, for people.
  std::vector<Pattern> match;  ///< Several, if its steps concatenate them.
  Value split;                 ///< An axis, "replicated" or "first"; None if the rule does not place tensors.
  Value blocks;
  std::string remainder = "last";
  std::vector<Value> parts;
  Value stage;  ///< "first" or "last", for a tensor outside the layers.
  bool padded = false;
  int64_t order = 0;  ///< Where its module stands among the others.

  std::vector<Pattern> to;
  std::vector<RuleStep> steps;
  Value join;
  bool drop = false;

  [[nodiscard]] bool matches(const std::string& name) const { return match.front().match(name).has_value(); }
  [[nodiscard]] bool translates() const { return drop || !to.empty(); }
  /// The axis along which `parts` lie.
  [[nodiscard]] size_t axis() const { return split.is_integer() ? split.as_integer() : 0; }
};

class Rules {
 public:
  explicit Rules(Value config) : config_(std::move(config)) {}

  /// Appends the rules of a parsed file, whose `name` goes into their labels. None adds nothing.
  Rules& add(const Value& file, const std::string& name = "own");

  /// Only those whose `match` has one of these names. Backwards, that picks among rules that lead to the same name.
  [[nodiscard]] Rules matching(const std::vector<std::string>& names) const;

  [[nodiscard]] const Value& config() const { return config_; }
  [[nodiscard]] const std::vector<Rule>& all() const { return rules_; }
  /// The first rule that says how the tensor is split. Throws, with a rule to paste, if there is none.
  [[nodiscard]] const Rule& placing(const Tensor& tensor) const;
  [[nodiscard]] const Rule* find_placing(const std::string& name) const;

  /// A size of a rule. Throws if it is a key that the config lacks.
  [[nodiscard]] int64_t size(const Value& number_or_key) const;
  /// The fused parts of a tensor, or the tensor itself if the rule has none.
  [[nodiscard]] std::vector<Tensor> parts_of(const Tensor& tensor, const Rule& rule) const;

 private:
  Value config_;
  std::vector<Rule> rules_;
};

}  // namespace reshard
