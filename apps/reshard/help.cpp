#include "help.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace reshard::cli {
namespace {

constexpr std::string_view purpose = "rewrites a sharded training checkpoint for another world size or framework";
constexpr std::string_view usage = "[mpirun -n R | srun] reshard COMMAND [options]";
constexpr std::string_view exit_codes =
    "0 done, 1 verify found a difference, 2 wrong usage, 3 bad input, 4 a storage, network or MPI failure,\n"
    "75 stopped by a signal; the same command resumes.";

/// A dot or a quote at the start of a line would be a request.
std::string roff(std::string_view text) {
  return "\\&" + replace_all(replace_all(replace_all(text, "\\", "\\e"), "-", "\\-"), "\n", "\n\\&");
}

std::string roff_of(const OptionGroup& group) {
  std::string text;
  for (const Option& option : group.options) {
    text += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff("--" + option.name), roff(option.value_name),
                        roff(option.help));
  }
  return text;
}

}  // namespace

std::string overview_of(const std::vector<Command>& commands) {
  std::vector<std::vector<std::string>> rows;
  for (const Command& command : commands) rows.push_back({"  " + command.name, command.summary});
  return fmt::format(
      "reshard {}.\n\nUsage: {}\n\nCommands:\n{}\n\nExamples:\n"
      "  reshard inspect step1000\n  mpirun -n 8 reshard convert step1000 step1000-w48 --shards 48\n\n"
      "'reshard COMMAND --help' shows a command's options, and 'reshard --version' the version.\nExit codes: {}\n",
      purpose, usage, join(table(rows), "\n"), exit_codes);
}

std::string help_of(const Command& command, bool shows_all) {
  std::vector<OptionGroup> groups = command.options;
  if (!shows_all && !command.common_options.empty()) {
    groups = {{"Common options"}};
    for (const OptionGroup& group : command.options) {
      std::ranges::copy_if(group.options, std::back_inserter(groups.front().options), [&](const Option& option) {
        return option.name == "help-all" || std::ranges::count(command.common_options, option.name) != 0;
      });
    }
  }
  return fmt::format("Usage: reshard {} {}{}[options]\n\nTo {}.\n{}\n\nExamples:\n  {}\n{}", command.name,
                     command.operands, command.operands.empty() ? "" : " ", command.summary, command.details,
                     join(command.examples, "\n  "), describe_options(groups));
}

/// A group of options is set out under the first command that has it.
std::string man_page_of(const std::vector<Command>& commands) {
  std::string page =
      fmt::format(".TH RESHARD 1 \"\" \"reshard {}\"\n.SH NAME\nreshard \\- {}\n.SH SYNOPSIS\n{}\n.SH COMMANDS\n",
                  RESHARD_VERSION, purpose, roff(usage));
  std::set<std::string> seen;
  for (const Command& command : commands) {
    page += fmt::format(".SS \"{} {}\"\nTo {}.\n{}\n.PP\n.EX\n{}\n.EE\n", roff(command.name), roff(command.operands),
                        roff(command.summary), roff(command.details), roff(join(command.examples, "\n")));
    std::vector<std::string> above;
    for (const OptionGroup& group : command.options) {
      if (const std::string options = roff_of(group); seen.insert(options).second) {
        page += fmt::format(".PP\n{} options:\n{}", roff(group.title), options);
      } else {
        above.push_back(group.title);
      }
    }
    if (!above.empty()) page += fmt::format(".PP\nIt also takes these options from above: {}.\n", join(above, ", "));
  }
  return page + fmt::format(".SH \"EXIT STATUS\"\n{}\n", roff(exit_codes));
}

}  // namespace reshard::cli
