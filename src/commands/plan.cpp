#include "commands/writing.hpp"

namespace reshard::cli {
namespace {

Exit run_plan(const Call& call) {
  if (call.arguments.operands().empty()) throw usage_error("plan expects a source: reshard plan SRC...");
  OutputRequest output = output_request(call);
  output.is_dry = true;
  const int ranks = call.arguments.count("ranks").value_or(call.group.size());
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  SourceRequest request = source_request(call, workspace, call.arguments.operands());
  request.read.spares_checksums = !call.arguments.has("json");  // That has the fingerprint.
  describe_conversion(workspace, open_checkpoint(workspace.inputs, request), output, conversion);
  return show_plan(call, workspace, conversion, ranks);
}

}  // namespace

Command plan_command() {
  return {.name = "plan",
          .operands = "SRC...",
          .summary = "show the files, bytes and traffic of a conversion, without writing",
          .details = "It takes the options of convert, and reads no bulk data.",
          .examples = {"reshard plan step1000 --shards 48 --ranks 64 --html plan.html"},
          .options = {{"Plan",
                       {{"ranks", "R", "plan for this many ranks; by default those of this run"},
                        {"html", "FILE", "also draw the plan as a web page"}}},
                      output_options(),
                      selection_options(),
                      compute_options(),
                      source_options(),
                      destination_options(),
                      run_options(),
                      bucket_options()},
          .run = run_plan};
}

}  // namespace reshard::cli
