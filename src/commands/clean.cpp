#include "pipeline/clean.hpp"

#include "base/text.hpp"
#include "commands/resources.hpp"

namespace reshard::cli {
namespace {

Exit run_clean(const Call& call) {
  if (call.arguments.operands().size() != 1) throw usage_error("clean expects one path: reshard clean PATH");
  const bool only_lists = call.arguments.has("dry-run");
  Workspace workspace = workspace_of(call);
  Value list = Value::list();
  std::vector<std::vector<std::string>> rows;
  for (const Leftover& one : clean(workspace, call.arguments.operands().front(), only_lists)) {
    const char* state = one.is_in_use ? "in use" : only_lists ? "abandoned" : "removed";
    list.push_back(Value::dict({{"path", one.path}, {"state", state}, {"bytes", one.bytes}, {"uploads", one.uploads}}));
    rows.push_back({state, one.path, format_size(one.bytes), one.uploads != 0 ? counted(one.uploads, "upload") : ""});
  }
  const Value json = Value::dict({{"leftovers", list}});
  const Lines text = rows.empty() ? Lines{"there is nothing to clean"} : table(rows);
  if (only_lists) {
    call.console.answer(json, text);
  } else {
    call.console.report(json, text);
  }
  return Exit::done;
}

}  // namespace

Command clean_command() {
  return {.name = "clean",
          .operands = "PATH",
          .summary = "remove the staging folders and uploads that interrupted runs have left",
          .details = "PATH is a destination, or a folder with any number of them. Those of runs that are alive stay.",
          .examples = {"reshard clean evals --dry-run", "reshard clean s3://bucket/evals"},
          .options = {{"Clean", {{"dry-run", "", "only list them"}}}, run_options(), bucket_options()},
          .run = run_clean};
}

}  // namespace reshard::cli
