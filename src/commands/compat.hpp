/// Stand-ins for the scripts that come with the frameworks: their flags and their output, on our engine.
#pragma once

#include "commands/requests.hpp"

namespace reshard::cli {

[[nodiscard]] Command torchacc_command();
[[nodiscard]] Command xla_consolidate_command();
[[nodiscard]] Command dcp_to_torch_command();
[[nodiscard]] Command olmo_unshard_command();
[[nodiscard]] Command zero_to_fp32_command();

/// A tool's own options, and those of ours that apply to it.
[[nodiscard]] std::vector<OptionGroup> compat_options(std::vector<Option> own);

/// Throws if the option is absent, or if there are operands.
[[nodiscard]] std::string required(const Arguments& arguments, const std::string& name);

/// Writes `output.imitated` into a folder, beside whatever is there.
Exit imitate(const Call& call, const SourceRequest& source, const OutputRequest& output, std::string folder);

}  // namespace reshard::cli
