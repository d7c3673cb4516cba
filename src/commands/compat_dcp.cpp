#include "commands/compat.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

Exit run_compat_dcp(const Call& call) {
  std::vector<std::string> paths = call.arguments.operands();
  if (paths.size() == 3 && paths.front() == "dcp_to_torch") paths.erase(paths.begin());
  if (paths.size() != 2)
    throw usage_error("expected a DCP folder and a file to write: reshard compat dcp-to-torch SRC FILE");
  return imitate(call, {{paths[0]}, "dcp", {.as_one_tree = true}},
                 {.format = "dcp-to-torch", .settings = Value::dict({{"name", base_name(paths[1])}})},
                 parent_of(paths[1]));
}

}  // namespace

Command dcp_to_torch_command() {
  return {.name = "compat dcp-to-torch",
          .operands = "[dcp_to_torch] SRC FILE",
          .summary = "stand in for torch.distributed.checkpoint.format_utils dcp_to_torch",
          .details =
              "It writes the whole saved tree into one file. Unlike that tool, it replaces one only with --overwrite.",
          .examples = {"reshard compat dcp-to-torch step1000 step1000.pt"},
          .options = {destination_options(), run_options(), bucket_options()},
          .run = run_compat_dcp};
}

}  // namespace reshard::cli
