#include "commands/step_loop.hpp"

#include <algorithm>
#include <thread>

#include "base/text.hpp"

namespace reshard::cli {
namespace {

struct Result {
  std::string_view state;  ///< "written", "skipped", "waiting" or "failed".
  std::string destination;
  std::string problem;
  Exit exit = Exit::done;
  bool is_final = false;  ///< Until the step is saved again.
  bool was_complete = true;
  uint64_t stamp = 0;  ///< Of the step's files, just before they were read.
};

class StepLoop {
 public:
  StepLoop(const Call& call, const Workspace& workspace, const std::string& path, const StepWork& work)
      : call_(call),
        workspace_(workspace),
        work_(work),
        request_(source_request(call, {path})),
        interval_(call.arguments.seconds("interval").value_or(Seconds(10))),
        settling_(call.arguments.number("settle").value_or(work.watches ? 30 : 0)),
        until_(call.arguments.whole_number("until", 0)) {}

  Exit run() {
    for (bool is_last = !work_.watches;; pause(is_last)) {
      const bool is_signalled = anywhere(call_.console.stop_requests() != 0);
      if (is_signalled && !work_.drains_on_signal)
        throw Error(ErrorKind::stopped, "", "stopped on request; " + summary());
      is_last = is_last || is_signalled;
      const bool must_wait = pass(is_last);
      is_last = is_last || has_reached_end_;
      if (is_last && !must_wait) return report();
    }
  }

 private:
  [[nodiscard]] bool anywhere(bool truth) const { return std::ranges::max(gather(call_.group, truth ? 1 : 0)) == 1; }

  void pause(bool is_brief) const {
    const auto end = std::chrono::steady_clock::now() + (is_brief ? std::min(interval_, Seconds(1)) : interval_);
    do {
      std::this_thread::sleep_for(std::min(interval_, Seconds(0.1)));
      if (work_.drains_on_signal) workspace_.inputs.check_for_stop();
    } while (!anywhere(std::chrono::steady_clock::now() >= end || (!is_brief && call_.console.stop_requests() != 0)));
  }

  /// While watching, the run may not have been begun yet, or be out of reach for a while.
  bool look(bool is_last) {
    try {
      together(call_.group, [&] {
        if (run_) {
          run_->refresh();
        } else {
          run_.emplace(workspace_, request_, settling_);
        }
      });
      return true;
    } catch (const Error& error) {
      if (is_last || (!is_bad_input(error) && error.kind() != ErrorKind::system)) throw;
      if (std::exchange(last_problem_, error.what()) != last_problem_)
        call_.console.event("waiting: " + last_problem_, false);
      return false;
    }
  }

  /// Tells whether a step has only to be waited for.
  bool pass(bool is_last) {
    if (!look(is_last)) return false;
    if (!work_.watches && run_->steps().empty())
      throw file_error(request_.paths.front(), "expected a run, with folders or files that are named for their steps");
    bool must_wait = false;
    ++passes_;
    for (const size_t index : work_.choose(run_->steps())) {
      const Step& step = run_->steps()[index];
      Result& result = results_[{step.number, step.name}];
      if ((until_ && step.number > until_) || (result.is_final && !is_due(index, is_last))) continue;
      const uint64_t stamp = stamp_of(step, result);
      const bool has_changed = !result.state.empty() && stamp != result.stamp;
      if (result.is_final && !has_changed && (result.was_complete || !run_->is_vouched_for(step))) continue;
      if (has_changed && (result.is_final || result.state == "failed")) run_->forget(index);
      const Result before = std::exchange(result, attempt_step(index, is_last, must_wait));
      result.stamp = stamp;
      if (!before.is_final && result.state == before.state && result.problem == before.problem) continue;
      const bool has_twin = std::ranges::count(run_->steps(), step.number, &Step::number) > 1;
      call_.console.event(fmt::format("step {}{}: {}: {}", step.number, has_twin ? " (" + step.name + ")" : "",
                                      result.state, result.problem.empty() ? result.destination : result.problem),
                          result.exit != Exit::done);
    }
    for (size_t i = 0; until_ && i < run_->steps().size() && !has_reached_end_; ++i) {
      const Step& step = run_->steps()[i];
      const auto result = results_.find({step.number, step.name});
      const bool is_open = result != results_.end() && result->second.state == "waiting";
      has_reached_end_ = step.number >= until_ && !is_open && run_->examine(i).is_complete;
    }
    return must_wait;
  }

  /// Whether to look if a step has been saved again. In a long run each pass looks at a share of the older steps.
  [[nodiscard]] bool is_due(size_t index, bool is_last) const {
    constexpr size_t steps_in_a_pass = 32;
    const size_t count = run_->steps().size();
    const size_t shares = (count + steps_in_a_pass - 1) / steps_in_a_pass;
    return is_last || run_->steps()[index].is_latest || index + 1 == count || (index + passes_) % shares == 0;
  }

  /// If the storage fails just now, the step counts as unchanged.
  [[nodiscard]] uint64_t stamp_of(const Step& step, const Result& before) const {
    uint64_t stamp = before.stamp;
    try {
      if (work_.watches) together(call_.group, [&] { stamp = run_->stamp_of(step); });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::system) throw;
    }
    return stamp;
  }

  Result attempt_step(size_t index, bool is_last, bool& must_wait) {
    const Step& step = run_->steps()[index];
    Result result{"waiting", work_.destination_of(step)};
    if (const std::string why = work_.reason_to_skip ? work_.reason_to_skip(run_->steps(), index) : ""; !why.empty())
      return {"skipped", result.destination, why, Exit::done, true};
    const auto is_ready = [&] { return step.is_complete || (work_.takes_resting && step.is_at_rest); };
    try {
      together(call_.group, [&] {
        run_->examine(index);
        if (!is_ready()) return;
        Workspace own = workspace_.fresh();
        const Outcome outcome = work_.process(own, step, run_->request_for(step), result.destination);
        result = {outcome.was_done ? "skipped" : "written", result.destination, "", Exit::done, true};
        result.was_complete = step.is_complete;
      });
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::stopped) throw;
      must_wait = must_wait || error.kind() == ErrorKind::busy;
      if (error.kind() == ErrorKind::busy) return {"waiting", result.destination, error.what()};
      // While watching, a failure of the storage may pass.
      return {"failed", result.destination, error.what(), exit_for(error.kind()),
              is_last || error.kind() != ErrorKind::system};
    }
    if (is_ready()) return result;
    must_wait = must_wait || step.is_settling;
    // Only the newest step, and those that the pointer has yet to reach, can still be in the making.
    const bool is_bad = step.is_damaged || (step.format.empty() && run_->is_behind(step));
    return {is_bad ? "failed" : "waiting", result.destination, step.problem, is_bad ? Exit::input : Exit::done};
  }

  [[nodiscard]] std::string summary() const {
    std::vector<std::string> parts;
    for (const std::string_view state : {"written", "skipped", "waiting", "failed"}) {
      std::vector<std::string> steps;
      for (const auto& [key, result] : results_) {
        if (result.state == state) steps.push_back(std::to_string(key.first));
      }
      parts.push_back(fmt::format("{} {}", steps.size(), state));
      if (state == "failed" && !steps.empty()) parts.back() += fmt::format(" ({})", join(steps, ", "));
    }
    return join(parts, ", ") + (work_.share.empty() ? "" : "; " + work_.share);
  }

  [[nodiscard]] Exit report() const {
    Exit exit = Exit::done;
    Value steps = Value::list();
    for (const auto& [key, result] : results_) {
      if (result.state.empty()) continue;
      exit = std::max(exit, result.exit);
      steps.push_back(Value::dict({{"step", key.first},
                                   {"name", key.second},
                                   {"state", result.state},
                                   {"destination", result.destination},
                                   {"problem", result.problem.empty() ? Value() : Value(result.problem)}}));
    }
    const Value json = Value::dict({{"ok", exit == Exit::done}, {"steps", steps}});
    if (exit == Exit::done) {
      call_.console.report(json, {summary()});
    } else {
      call_.console.answer(json, {summary()});
    }
    return exit;
  }

  const Call& call_;
  const Workspace& workspace_;
  const StepWork& work_;
  SourceRequest request_;
  Seconds interval_;
  Seconds settling_;
  std::optional<int64_t> until_;
  std::optional<Run> run_;
  std::map<std::pair<int64_t, std::string>, Result> results_;
  std::string last_problem_;
  size_t passes_ = 0;
  bool has_reached_end_ = false;
};

}  // namespace

std::vector<Option> watch_options() {
  return {{"since", "STEP", "leave out the steps before this one"},
          {"until", "STEP", "leave out those after this one, and stop watching once the run has reached it"},
          {"interval", "SECONDS", "between looks at the run; 10 by default"},
          {"settle", "SECONDS", "how long a step that no pointer vouches for must be unchanged; 30 when watching"}};
}

Exit work_through_run(const Call& call, const Workspace& workspace, const std::string& run, const StepWork& work) {
  if (call.arguments.has("step")) throw usage_error("--step picks one step; --since and --until pick several");
  return StepLoop(call, workspace, run, work).run();
}

}  // namespace reshard::cli
