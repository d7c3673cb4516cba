#include <algorithm>
#include <filesystem>
#include <future>

#include <fmt/format.h>

#include "base/process.hpp"
#include "base/text.hpp"
#include "commands/step_loop.hpp"
#include "commands/task_share.hpp"
#include "pipeline/write_output.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

std::string destination_for(const std::string& pattern, const Step& step) {
  try {
    return fmt::format(fmt::runtime(pattern), fmt::arg("step", step.number), fmt::arg("name", step.name));
  } catch (const fmt::format_error&) {
    throw usage_error("expected a destination with {{step}}, {{step:06d}} or {{name}} in it, found '{}'", pattern);
  }
}

/// The command of `--exec`. An empty file beside the output says that it is still owed, so that it runs once for each
/// step even if the batch is killed in between, or the command fails.
class FollowUp {
 public:
  FollowUp(const Call& call, Workspace& workspace, const Step& step, const std::string& source,
           const std::string& destination)
      : group_(call.group),
        storage_(workspace.destination_storage()),
        note_(join_path(parent_of(without_trailing_slashes(destination)),
                        fmt::format(".step{}{}.reshard-exec", step.number, step.is_repeat ? "-" + step.name : ""))) {
    if (!call.arguments.has("exec")) return;
    words_ = split_command(call.arguments.text("exec"));
    const std::map<std::string, std::string> values{
        {"{dst}", destination}, {"{src}", source}, {"{step}", std::to_string(step.number)}};
    bool has_any = false;
    for (std::string& word : words_) has_any = fill_in(word, values) || has_any;
    if (!has_any) words_.push_back(destination);
  }

  void owe() {
    if (words_.empty() || group_.rank() != 0) return;
    storage_.make_folder(parent_of(note_));
    storage_.put(note_, "", Durability::unsynced);
  }

  /// The other ranks hear from rank 0 meanwhile, or a long command would look like a stall.
  void run_if_owed() {
    if (words_.empty()) return;
    std::future<ProgramResult> running;
    if (const auto note = group_.rank() == 0 ? storage_.look_up(note_) : std::nullopt; note && note->size == 0)
      running = std::async(std::launch::async, run_program, words_, ProgramOutput::to_stderr);
    while (from_rank(group_, 0,
                     [&] { return running.valid() && running.wait_for(Seconds(0.2)) != std::future_status::ready; })) {
    }
    if (!running.valid()) return;
    if (const int status = running.get().status; status != 0)
      throw file_error(words_.front(), "exited with {}; the output is whole, and the next batch runs the command again",
                       status);
    try {
      storage_.remove(note_);
    } catch (const AccessDenied&) {
      storage_.put(note_, "done\n", Durability::unsynced);
    }
  }

 private:
  /// In one pass, so that a name with a placeholder in it stays as it is.
  static bool fill_in(std::string& word, const std::map<std::string, std::string>& values) {
    bool has_any = false;
    for (size_t at = word.find('{'); at != std::string::npos; at = word.find('{', at)) {
      const auto value = values.find(word.substr(at, word.find('}', at) - at + 1));
      if (value != values.end()) word.replace(at, value->first.size(), value->second);
      at += value != values.end() ? value->second.size() : 1;
      has_any = has_any || value != values.end();
    }
    return has_any;
  }

  Group& group_;
  Storage& storage_;
  std::string note_;
  std::vector<std::string> words_;
};

std::vector<size_t> choose(const Arguments& arguments, const std::vector<Step>& steps) {
  const TaskShare share(arguments);
  const int64_t every = arguments.whole_number("every", 1).value_or(1);
  const int64_t since = arguments.whole_number("since", 0).value_or(0);
  std::vector<size_t> chosen;
  for (size_t i = 0; i < steps.size(); ++i) {
    const int64_t number = steps[i].number;
    if (number % every == 0 && number >= since && (share.is_mine(number) || share.helps_others())) chosen.push_back(i);
  }
  std::ranges::stable_partition(chosen, [&](size_t i) { return share.is_mine(steps[i].number); });
  return chosen;
}

std::string reason_to_skip(const std::string& run, const std::string& pattern, const std::vector<Step>& steps,
                           size_t index) {
  const auto absolute = [](const std::string& path) {
    return normalised_path(root_of(path).empty() ? std::filesystem::absolute(path).string() : path);
  };
  const auto is_output = [&](const Step& step) {
    return std::ranges::any_of(steps, [&](const Step& other) {
      return other.number == step.number && other.name != step.name &&
             absolute(destination_for(pattern, other)) == absolute(join_path(run, step.name));
    });
  };
  const Step& step = steps[index];
  if (is_output(step)) return fmt::format("'{}' is where this batch writes", step.name);
  const Step& first =
      *std::ranges::find_if(steps, [&](const Step& other) { return other.number == step.number && !is_output(other); });
  if (&first == &step || destination_for(pattern, first) != destination_for(pattern, step)) return "";
  return fmt::format(
      "'{}' is left out, since '{}' has the same number and destination; put {{name}} in the destination to get both",
      step.name, first.name);
}

Exit list_steps(const Call& call, const std::string& pattern) {
  const Workspace workspace = workspace_of(call);
  Run run(workspace, source_request(call, {call.arguments.operands().front()}));
  std::string text;
  Value steps = Value::list();
  for (const size_t index : choose(call.arguments, run.steps())) {
    const Step& step = run.examine(index);
    if (!step.is_complete || step.number > call.arguments.whole_number("until", 0).value_or(INT64_MAX)) continue;
    if (const std::string why = reason_to_skip(call.arguments.operands().front(), pattern, run.steps(), index);
        !why.empty()) {
      call.console.event(why, false);
      continue;
    }
    const std::string source = run.request_for(step).paths.front();
    text += fmt::format("{}\t{}\t{}\n", step.number, printable(source), printable(destination_for(pattern, step)));
    steps.push_back(
        Value::dict({{"step", step.number}, {"source", source}, {"destination", destination_for(pattern, step)}}));
  }
  if (call.arguments.has("json")) {
    call.console.answer(Value::dict({{"steps", steps}}), {});
  } else {
    call.console.document(text);
  }
  return Exit::done;
}

Exit run_batch(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 2)
    throw usage_error("batch expects a run and a destination: reshard batch RUN 'evals/step{{step}}'");
  const std::string& pattern = arguments.operands().back();
  if (destination_for(pattern, {0, "a"}) == destination_for(pattern, {1, "b"}) && !arguments.has("latest"))
    throw usage_error(
        "expected {{step}} in the destination, as in 'evals/step{{step}}', found '{}'; a format that names its own "
        "steps, such as megatron, can instead take them all into one run with --latest",
        pattern);
  if (arguments.has("list")) return list_steps(call, pattern);
  std::ignore = choose(arguments, {});
  if (arguments.has("exec")) std::ignore = split_command(arguments.text("exec"));
  const OutputRequest output = output_request(call);

  const auto process = [&](Workspace& workspace, const Step& step, const SourceRequest& source,
                           const std::string& path) {
    Destination destination = destination_of(arguments, path);
    destination.skips_rewind = true;
    FollowUp follow_up(call, workspace, step, source.paths.front(), path);
    destination.before_publishing = [&] { follow_up.owe(); };
    Conversion conversion;
    describe_conversion(workspace, open_checkpoint(workspace.inputs, source), output, conversion);
    Outcome outcome = write_output(workspace, conversion, destination);
    if (!outcome.was_done) call.console.notes(conversion.manifest.notes);
    call.console.notes(outcome.notes);
    if (!outcome.was_done || TaskShare(arguments).is_mine(step.number)) follow_up.run_if_owed();
    return outcome;
  };
  return work_through_run(call, workspace_of(call), arguments.operands().front(),
                          {.watches = arguments.has("watch"),
                           .share = TaskShare(arguments).description(),
                           .choose = std::bind_front(choose, std::cref(arguments)),
                           .destination_of = std::bind_front(destination_for, pattern),
                           .reason_to_skip = std::bind_front(reason_to_skip, arguments.operands().front(), pattern),
                           .process = process});
}

}  // namespace

Command batch_command() {
  OptionGroup own{
      "Batch",
      {{"every", "N", "only the steps that are multiples of N"},
       {"task", "I/N", "take share I of N, from 0; by default as the Slurm job array has it"},
       {"exec", "COMMAND", "run after each conversion, without a shell; {dst}, {src} and {step} are filled in"},
       {"list", "", "only print the number, source and destination of each complete step, with tabs between"},
       {"watch", "", "go on, and convert new steps as they become complete"}}};
  std::ranges::move(watch_options(), std::back_inserter(own.options));
  return {.name = "batch",
          .operands = "RUN DST",
          .summary = "convert many steps of a run",
          .details =
              "DST has {step}, {step:06d} or {name} in it. Steps that were converted before are skipped.\n"
              "It goes on past a step that fails, and then exits with that failure's code.",
          .examples = {"reshard batch run 'evals/step{step}' --to hf --every 1000",
                       "reshard batch run 'evals/step{step}' --to hf --watch --exec 'sbatch eval.sbatch {dst}'"},
          .options = {own, output_options(), selection_options(), compute_options(), source_options(),
                      without(destination_options(), "dry-run"), run_options(), bucket_options()},
          .run = run_batch};
}

}  // namespace reshard::cli
