/// The steps of a run folder, and which of them are whole.
#pragma once

#include <map>
#include <set>

#include "pipeline/open.hpp"
#include "pipeline/workspace.hpp"

namespace reshard {

struct Step {
  int64_t number = 0;
  std::string name;  ///< In the run folder. For files that lie side by side it has `{rank}` in it.
  bool is_folder = true;
  bool is_repeat = false;       ///< The step before it has the same number.
  bool is_latest = false;       ///< The run's pointer names it.
  bool twin_is_latest = false;  ///< That names another step of this number.

  // What `Run::examine` finds.
  bool is_complete = false;
  /// It is not complete, but may only have to be waited for.
  bool is_settling = false;
  /// Nothing vouches for it, but it opens, and its trainer has gone on or has not touched it for long.
  bool is_at_rest = false;
  bool is_damaged = false;  ///< A checksum fails, which no unfinished save brings about.
  std::string problem;
  std::string format;
  int shards = 0;
  int64_t bytes = 0;
  bool has_optimizer = false;
  std::string last_file;  ///< What its trainer writes last, if it has that.
};

/// All calls are collective, and give the same answer on every rank.
class Run {
 public:
  /// `request` says how to read the steps, and its one path is the run's folder. A step that nothing vouches for is
  /// complete only when none of its files has changed for `settling`.
  Run(const Workspace& workspace, SourceRequest request, Seconds settling = {});

  /// Looks at the folder again. What was found of complete steps is remembered.
  void refresh();
  /// By their numbers. Where a step was saved twice, as sharded and unsharded, the shorter name comes first.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] bool has_pointer() const { return latest_.has_value(); }
  [[nodiscard]] bool is_vouched_for(const Step& step) const { return latest_ >= step.number; }
  /// Whether the run has gone on past the step, or has called it whole.
  [[nodiscard]] bool is_behind(const Step& step) const {
    return latest_ ? step.number <= *latest_ : step.number < steps_.back().number;
  }
  [[nodiscard]] SourceRequest request_for(const Step& step) const;

  /// Opens the step's metadata.
  const Step& examine(size_t index);
  /// Changes whenever a file of the step does, or one comes or goes.
  [[nodiscard]] uint64_t stamp_of(const Step& step) const;
  /// For a step that has been saved again. The pointer may have named it all along, so it has to settle anew.
  void forget(size_t index);
  /// `which` is a number or "newest-complete". Throws if there is no such step, and says which there are.
  const Step& choose(const std::string& which);

 private:
  void judge_by_neighbours(size_t index, double age_seconds);

  const Workspace& workspace_;
  SourceRequest request_;
  Seconds settling_;
  std::vector<Step> steps_;
  std::optional<int64_t> latest_;
  std::map<std::string, Step> complete_;
  std::set<std::string> saved_again_;
};

/// The same request, but a run without a pointer stands for its newest complete step.
[[nodiscard]] SourceRequest or_newest_step(const Workspace& workspace, SourceRequest request);

}  // namespace reshard
