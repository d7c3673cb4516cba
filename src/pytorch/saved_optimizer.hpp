/// An optimizer's state dict as torch saves it.
///
///     {"state": {key: {"step": ..., "exp_avg": ...}}, "param_groups": [{"lr": ..., "params": [key, ...]}]}
///
/// A key is a parameter's name, or an id that counts through the groups.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint.hpp"
#include "pytorch/optimizer_ids.hpp"

namespace reshard {

struct SavedOptimizer {
  struct Parameter {
    Value key;
    Value slots;  ///< A dict, or None if the parameter has never had a gradient.
  };

  /// Throws if a key is listed twice, or if an id has state and no group.
  explicit SavedOptimizer(const Value& state_dict);

  [[nodiscard]] bool has_ids() const { return !parameters.empty() && parameters.front().key.is_integer(); }
  /// Each parameter's entry in the groups' `param_names`, if every group has them.
  [[nodiscard]] std::optional<std::vector<std::string>> recorded_names() const;
  /// A problem that lacks only its candidates and its test.
  [[nodiscard]] IdProblem id_problem() const;

  std::vector<Value> groups;
  std::vector<size_t> group_sizes;
  std::vector<Parameter> parameters;  ///< Group by group; then any named ones that no group lists.
  Value other_keys;
};

[[nodiscard]] bool is_optimizer_state_dict(const Value& value);

/// A group's dict with its list of parameters taken out. The key stays, to keep its place.
[[nodiscard]] Value options_of_group(const Value& group);

/// A 0-dim tensor for a Python int or float.
[[nodiscard]] Tensor tensor_of_number(const Value& number, Catalog& catalog);
/// A plain number as the floating tensor in which today's torch keeps a step.
[[nodiscard]] Tensor counter_as_tensor(const Tensor& counter, Catalog& catalog);
[[nodiscard]] Value number_of_tensor(const Tensor& tensor, const Catalog& catalog);

/// Adds a slot that is no tensor to the optimizer. Tensors inside `value` must be attached already.
void add_plain_slot(Optimizer& optimizer, const std::string& name, const std::string& slot, const Value& value,
                    Catalog& catalog);

/// The first array that lies deeper in a parameter's state than its slots, if there is one. Nothing tells how to cut
/// it.
[[nodiscard]] std::optional<std::string> nested_state_in(const Optimizer& optimizer, const Checkpoint& checkpoint);

/// Throws, and says what does work, if the checkpoint has an optimizer that could not be read.
void require_supported_optimizer(const Checkpoint& checkpoint);

/// A state dict with no more than what shows the step that it is of, and its groups' members.
[[nodiscard]] Value with_only_steps(const Value& state_dict);
inline constexpr const char* ranks_differ_in_state =
    "the ranks differ in values of their state that reshard does not know";

}  // namespace reshard
