/// The steps by which a rule turns some tensors into others. Each has an inverse, so every rule also runs backwards.
#pragma once

#include <map>

#include "model/checkpoint.hpp"

namespace reshard {

/// The holes that count through a rule's lists of names.
inline constexpr const char* match_hole = "#match";
inline constexpr const char* to_hole = "#to";

struct RuleStep {
  enum class Kind : std::uint8_t { split, stack, permute, reshape, rotary, pad, interleave, regroup, add, times_root };

  Kind kind = Kind::split;
  bool is_inverse = false;  ///< That of `split` is `concatenate`, and that of `stack` is `unstack`.
  size_t axis = 0;
  std::string hole;          ///< It numbers the parts of a split, or the tensors of a stack.
  std::vector<Value> parts;  ///< Their relative sizes.
  Value count;               ///< How often the parts repeat, the heads for `rotary`, or the size under `times_root`.
  Dims order;                ///< For `permute`.
  std::vector<Value> from;   ///< The shape for `reshape`, the one length for `pad`, or the groups for `regroup`.
  std::vector<Value> to;
  bool may_be_uneven = false;       ///< `concatenate` does not hold the tensors to `parts`.
  std::optional<int64_t> only_for;  ///< One of the names in `match`.
  std::optional<int64_t> only_to;   ///< One of the names in `to`.

  [[nodiscard]] RuleStep inverse() const;
  /// Whether it makes one tensor of all those that differ in `hole`, or the other way round.
  [[nodiscard]] bool joins() const { return !hole.empty() && (kind == Kind::stack) != is_inverse; }
  [[nodiscard]] bool separates() const { return !hole.empty() && !joins(); }
};

/// `inputs` and `outputs` count the names of its rule. Throws if it is malformed.
[[nodiscard]] RuleStep parse_step(const Value& entry, size_t inputs, size_t outputs);

/// Tensors on their way through a rule, by the numbers in their holes.
using Bundle = std::map<std::map<std::string, int64_t>, Tensor>;

struct StepContext {
  const Value& config;
  const std::string& label;  ///< Of the rule, and `name` of what it makes; both are for messages.
  const std::string& name;
  Catalog& catalog;
  Notes& notes;
  /// The length of each stack that was taken apart, by its hole. A counter of the optimizer is copied that often.
  std::map<std::string, int64_t>& lengths;
};

/// Counters of the optimizer keep their value, and those that are joined must be equal.
[[nodiscard]] Bundle apply_step(const RuleStep& step, Bundle bundle, const StepContext& context);

/// Cuts a tensor into parts of these relative sizes, which repeat `groups` times along the axis.
[[nodiscard]] std::vector<Tensor> fused_parts(const Tensor& tensor, size_t axis, const std::vector<Value>& parts,
                                              int64_t groups, const Value& config, const std::string& label);

}  // namespace reshard
