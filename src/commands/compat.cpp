#include "commands/compat.hpp"

#include "commands/writing.hpp"

namespace reshard::cli {

std::vector<Command> compat_commands() {
  return {torchacc_command(), xla_consolidate_command(), dcp_to_torch_command(), olmo_unshard_command(),
          zero_to_fp32_command()};
}

std::vector<OptionGroup> compat_options(std::vector<Option> own) {
  OptionGroup source = source_options();
  std::erase_if(source.options, [](const Option& option) { return option.name != "optimizer-names"; });
  return {{"The tool's own options", std::move(own)}, source, destination_options(), run_options(), bucket_options()};
}

std::string required(const Arguments& arguments, const std::string& name) {
  if (!arguments.operands().empty())
    throw usage_error("expected options only, found '{}'", arguments.operands().front());
  if (arguments.text(name).empty()) throw usage_error("--{} is required", name);
  return arguments.text(name);
}

Exit imitate(const Call& call, const SourceRequest& source, const OutputRequest& output, std::string folder) {
  Destination destination = destination_of(call.arguments, folder.empty() ? "." : std::move(folder));
  destination.shares_folder = true;
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  describe_conversion(workspace, open_checkpoint(workspace.inputs, source), output, conversion);
  return write_and_report(call, workspace, conversion, destination);
}

}  // namespace reshard::cli
