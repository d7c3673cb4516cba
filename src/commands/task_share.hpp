/// Which steps of a run one task of a job array takes.
#pragma once

#include "commands/arguments.hpp"

namespace reshard::cli {

/// A step's task follows from its number alone. So tasks agree although they start at different times, while the run
/// gains and loses steps.
class TaskShare {
 public:
  /// From `--task`, or else from Slurm's variables.
  explicit TaskShare(const Arguments& arguments);

  [[nodiscard]] bool is_mine(int64_t step) const;
  /// A task of a sparse array cannot know which others exist. So it goes on to their steps after its own, and the
  /// destinations' locks see to it that each is converted once.
  [[nodiscard]] bool helps_others() const { return is_sparse_; }

  /// For the summary, unless this task takes all the steps.
  [[nodiscard]] std::string description() const;

 private:
  int64_t index_ = 0;
  int64_t count_ = 1;
  std::optional<int64_t> every_;
  bool is_sparse_ = false;
  bool is_of_array_ = false;
};

}  // namespace reshard::cli
