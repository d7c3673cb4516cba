#include "base/text.hpp"
#include "commands/step_loop.hpp"
#include "pipeline/copy.hpp"
#include "pipeline/write_output.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

/// Trainer keeps them beside DeepSpeed's step, and needs them to resume.
void name_files_beside_steps(Workspace& workspace, const std::string& run, Notes& notes) {
  std::vector<std::string> names = names_of(Source(workspace.inputs, {run}).files());
  std::erase_if(names, std::not_fn(is_side_file));
  if (!names.empty())
    notes.dropped("{}, found beside the steps; 'reshard copy' takes a whole folder", list_some(names, 6));
}

Exit run_upload(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 2)
    throw usage_error("upload expects a run and a destination: reshard upload RUN DST");
  const int64_t since = arguments.whole_number("since", 0).value_or(0);
  const auto choose = [&](const std::vector<Step>& steps) {
    std::vector<size_t> chosen;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].number >= since) chosen.push_back(i);
    }
    return chosen;
  };
  const auto folder_for = [&](const Step& step) {
    return join_path(arguments.operands().back(), step.is_folder ? step.name : "");
  };
  bool has_named_the_rest = false;
  const auto process = [&](Workspace& workspace, const Step& step, const SourceRequest& source,
                           const std::string& path) {
    Destination destination = destination_of(arguments, path);
    destination.skips_rewind = destination.mirrors_step = true;
    destination.moves_latest = step.is_complete && !step.twin_is_latest;
    destination.shares_folder = !step.is_folder;
    Conversion conversion;
    describe_copy(workspace, source, path, conversion);
    Outcome outcome = write_output(workspace, conversion, destination);
    call.console.notes(conversion.manifest.notes);
    if (!outcome.was_done && !std::exchange(has_named_the_rest, true))
      name_files_beside_steps(workspace, source.run, outcome.notes);
    call.console.notes(outcome.notes);
    return outcome;
  };
  return work_through_run(call, workspace_of(call, 1), arguments.operands().front(),
                          {.watches = !arguments.has("once"),
                           .drains_on_signal = true,
                           .takes_resting = true,
                           .choose = choose,
                           .destination_of = folder_for,
                           .process = process});
}

}  // namespace

Command upload_command() {
  OptionGroup own{"Upload", {{"once", "", "upload the steps that are whole now, and do not watch"}}};
  std::ranges::move(watch_options(), std::back_inserter(own.options));
  return {
      .name = "upload",
      .operands = "RUN DST",
      .summary = "watch a run beside its training job, and copy each step once it is whole",
      .details =
          "The pointer in DST moves after each step, and never back. On SIGTERM, SIGINT or SIGUSR1 it finishes the\n"
          "steps that are there and exits 0; a second signal stops it at once, with 75.",
      .examples = {"reshard upload /local/run s3://bucket/run --no-mpi --bwlimit 100M &"},
      .options = {own, source_options(), without(without(destination_options(), "dry-run"), "latest"), run_options(),
                  bucket_options()},
      .run = run_upload};
}

}  // namespace reshard::cli
