/// The optimizer's parameter groups and its step. Megatron saves no names with a group, but sorts by a rule: vectors
/// have no weight decay, the embeddings may have a rate of their own, and with expert parallelism each group has a
/// twin.
#pragma once

#include "formats/megatron/slices.hpp"

namespace reshard::megatron {

/// torch's own state dict, inside that of one of Megatron's optimizers.
[[nodiscard]] const Value& inner_state_dict(const Value& saved);

/// Makes one list of the groups of all ranks and optimizers, as a job without expert parallelism has it.
class SavedGroups {
 public:
  explicit SavedGroups(Args args) : args_(std::move(args)), grid_(args_) {}

  /// Takes an element of `param_groups`, with its tensors attached, and returns its position in the list.
  size_t add(const Value& group);
  void add_step(double step, bool is_of_group);
  /// Nothing if the rule does not tell.
  [[nodiscard]] std::optional<size_t> group_of(const Tensor& parameter) const;

  /// Gives the checkpoint's optimizer its groups, and each parameter its step.
  void finish(Checkpoint& checkpoint, Catalog& catalog) const;

 private:
  struct Group {
    Value options;
    std::set<Chain> chains;
  };

  Args args_;
  Grid grid_;
  std::vector<Group> groups_;
  std::optional<double> step_;
  bool has_own_steps_ = false;
};

/// Sorts the parameters of another framework's optimizer into the groups that Megatron would make.
void regroup(Checkpoint& checkpoint);

/// The groups of one optimizer of the new job.
class JobGroups {
 public:
  JobGroups(const Checkpoint& checkpoint, const Grid& grid, Catalog& catalog);

  /// Their positions among the checkpoint's, each with its dict, which lacks `params`.
  [[nodiscard]] std::vector<std::pair<size_t, Value>> of(Chain chain) const;
  [[nodiscard]] size_t group_of(const Tensor& parameter) const;
  /// Null unless each parameter has a step of its own.
  [[nodiscard]] const Tensor* own_step() const { return step_in_group_ || !step_ ? nullptr : &*step_; }
  /// That of Megatron's optimizer, with the groups and the loss scale, and without any state of the parameters.
  [[nodiscard]] Value state_dict(Chain chain) const;

  const bool is_distributed;
  const bool has_masters;

 private:
  const Checkpoint& checkpoint_;
  std::unordered_map<std::string, size_t> positions_;
  std::set<std::pair<size_t, Chain>> used_;
  std::optional<Tensor> step_;
  int64_t step_count_ = 0;
  bool step_in_group_;
};

}  // namespace reshard::megatron
