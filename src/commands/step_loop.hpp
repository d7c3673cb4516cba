/// Does something with each complete step of a run, once or as they appear, and goes on past those that fail.
#pragma once

#include "commands/requests.hpp"
#include "pipeline/outcome.hpp"
#include "pipeline/steps.hpp"

namespace reshard::cli {

struct StepWork {
  bool watches = false;
  /// A signal ends the watching, but the steps that are there by then are still done.
  bool drains_on_signal = false;
  /// Steps that are at rest are taken too, although they are not known to be complete.
  bool takes_resting = false;
  /// What the summary says of the steps that are left to others.
  std::string share;
  /// The positions of the steps to take, in their order.
  std::function<std::vector<size_t>(const std::vector<Step>&)> choose;
  std::function<std::string(const Step&)> destination_of;
  /// Why a step is not taken, if that is so. It is named all the same.
  std::function<std::string(const std::vector<Step>&, size_t)> reason_to_skip;
  /// Collective. It gets a workspace of its own.
  std::function<Outcome(Workspace&, const Step&, const SourceRequest&, const std::string& destination)> process;
};

[[nodiscard]] std::vector<Option> watch_options();

/// Prints a line for each step and a summary. The exit code is the highest that any step has earned.
[[nodiscard]] Exit work_through_run(const Call& call, const Workspace& workspace, const std::string& run,
                                    const StepWork& work);

}  // namespace reshard::cli
