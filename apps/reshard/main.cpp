/// Finds the command, runs it on all ranks, and turns its outcome into one message and an exit code.
#include <algorithm>

#include "base/text.hpp"
#include "comm/launch.hpp"
#include "command.hpp"
#include "signals.hpp"

namespace reshard::cli {
namespace {

using Words = std::vector<std::string>;

std::vector<Command> all_commands() {
  std::vector commands{convert_command(), inspect_command(), plan_command(),   verify_command(),
                       digest_command(),  copy_command(),    batch_command(),  upload_command(),
                       clean_command(),   sample_command(),  formats_command()};
  std::ranges::move(compat_commands(), std::back_inserter(commands));
  for (Command& command : commands) {
    command.options.push_back({"General",
                               {{"json", "", "print the result as JSON"},
                                {"quiet", "", "print no progress, notes or summary"},
                                {"no-mpi", "", "work alone even under a launcher, as a hook in a training job must"},
                                {"help", "", "show this"}}});
  }
  return commands;
}

std::string overview(const std::vector<Command>& commands) {
  std::vector<std::vector<std::string>> rows;
  for (const Command& command : commands) rows.push_back({"  " + command.name, command.summary});
  return fmt::format(
      "reshard rewrites a sharded training checkpoint for another world size or framework.\n\n"
      "Usage: [mpirun -n R | srun] reshard COMMAND [options]\n\nCommands:\n{}\n\nExamples:\n"
      "  reshard inspect step1000\n  mpirun -n 8 reshard convert step1000 step1000-w48 --shards 48\n\n"
      "'reshard COMMAND --help' shows a command's options, and 'reshard --version' the version.\n"
      "Exit codes: 0 done, 1 verify found a difference, 2 wrong usage, 3 bad input, 4 a storage, network or MPI "
      "failure,\n"
      "75 stopped by a signal; the same command resumes.\n",
      join(table(rows), "\n"));
}

std::string help_of(const Command& command) {
  return fmt::format("Usage: reshard {} {}{}[options]\n\nTo {}.\n{}\n\nExamples:\n  {}\n{}", command.name,
                     command.operands, command.operands.empty() ? "" : " ", command.summary, command.details,
                     join(command.examples, "\n  "), describe_options(command.options));
}

bool has_flag(const Words& words, std::string_view flag) {
  const auto end = std::ranges::find(words, "--");
  return std::find(words.begin(), end, flag) != end;
}

Exit dispatch(Words words, Group& group, Console& console) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) throw usage_error("expected a command; 'reshard --help' lists them");
  if (words.front() == "--version") {
    console.answer(Value::dict({{"version", RESHARD_VERSION}, {"mpi", mpi_library_version()}}),
                   {fmt::format("reshard {} ({})", RESHARD_VERSION, mpi_library_version())});
    return Exit::done;
  }
  if (words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  for (const Command& command : commands) {
    const Words name = split(command.name, ' ');
    if (words.size() < name.size() || !std::equal(name.begin(), name.end(), words.begin())) continue;
    const Arguments arguments(command.options, {words.begin() + std::ssize(name), words.end()});
    if (!arguments.has("help")) return command.run({arguments, group, console});
    console.help(help_of(command));
    return Exit::done;
  }
  if (!has_flag(words, "--help") && !has_flag(words, "-h")) {
    const bool names_tool = words.front() == "compat" && words.size() > 1;
    throw usage_error("there is no command '{}'; 'reshard --help' lists them",
                      join(std::span(words).first(names_tool ? 2 : 1), " "));
  }
  console.help(overview(commands));
  return Exit::done;
}

Exit run(const Words& words) {
  Console::Mode mode{.quiet = has_flag(words, "--quiet"), .json = has_flag(words, "--json")};
  catch_stop_signals();
  std::unique_ptr<Group> group;
  try {
    group = has_flag(words, "--no-mpi") ? make_lone_group() : join_launched_ranks();
  } catch (const Error& error) {
    Console(mode).error(error);
    return exit_for(error.kind());
  }
  mode.speaks = group->rank() == 0;
  Console console(mode);
  Exit exit = Exit::done;
  try {
    together(*group, [&] { exit = dispatch(words, *group, console); });
  } catch (const Error& error) {
    console.error(error);
    exit = exit_for(error.kind());
    group->barrier();  // A launcher ends all the ranks when one exits, which must not happen before the message is out.
  }
  return exit;
}

}  // namespace

Exit exit_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage: return Exit::usage;
    case ErrorKind::input:
    case ErrorKind::checksum: return Exit::input;
    case ErrorKind::stopped: return Exit::stopped;
    default: return Exit::system;
  }
}

}  // namespace reshard::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a failure to allocate the error message itself can escape
int main(int argc, char** argv) { return static_cast<int>(reshard::cli::run({argv + 1, argv + argc})); }
