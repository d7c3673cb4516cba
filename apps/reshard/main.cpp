/// Finds the command, runs it on all ranks, and turns its outcome into one message and an exit code.
#include <algorithm>

#include "base/text.hpp"
#include "bucket/bucket.hpp"
#include "comm/bulk_channel.hpp"
#include "comm/launch.hpp"
#include "comm/launcher.hpp"
#include "formats/hdf5/hdf5.hpp"
#include "help.hpp"
#include "signals.hpp"
#include "terminal.hpp"

namespace reshard::cli {
namespace {

using Words = std::vector<std::string>;

std::vector<Command> all_commands() {
  std::vector commands{convert_command(), inspect_command(), plan_command(),   verify_command(),
                       digest_command(),  average_command(), copy_command(),   batch_command(),
                       upload_command(),  clean_command(),   sample_command(), formats_command()};
  std::ranges::move(compat_commands(), std::back_inserter(commands));
  for (Command& command : commands) {
    command.options.push_back({"General",
                               {{"json", "", "print the result as JSON"},
                                {"quiet", "", "print no progress, notes or summary"},
                                {"no-mpi", "", "work alone even under a launcher, as a hook in a training job must"},
                                {"mpi", "", "start MPI even under a launcher that reshard does not know"},
                                {"help", "", "show how to use the command", 'h'},
                                {"help-all", "", "show every option"}}});
  }
  return commands;
}

void show_version(Console& console) {
  Value parts = Value::dict();
  Lines text{fmt::format("reshard {} ({})", RESHARD_VERSION, mpi_library_version())};
  for (const auto& [name, is_built] :
       {std::pair("hdf5", hdf5::is_built()), {"buckets", has_buckets()}, {"nccl", has_nccl_plugin()}}) {
    parts.set(name, is_built);
    text.push_back(fmt::format("{}: {}", name, is_built ? "built" : "not built"));
  }
  parts.set("libtorch", true);
  text.emplace_back("libtorch: a header, which needs no build");
  console.answer(Value::dict({{"version", RESHARD_VERSION}, {"mpi", mpi_library_version()}, {"parts", parts}}), text);
}

bool has_flag(const Words& words, std::string_view flag) {
  const auto end = std::ranges::find(words, "--");
  return std::find(words.begin(), end, flag) != end;
}

bool asks_for_help(const Words& words) {
  return has_flag(words, "--help") || has_flag(words, "--help-all") || has_flag(words, "-h");
}

Exit dispatch(Words words, Group& group, Console& console) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) throw usage_error("expected a command; 'reshard --help' lists them");
  if (words.front() == "--version" || words.front() == "--man") {
    if (words.front() == "--man") {
      console.document(man_page_of(commands));
    } else {
      show_version(console);
    }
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
    if (!arguments.has("help") && !arguments.has("help-all")) return command.run({arguments, group, console});
    console.document(help_of(command, arguments.has("help-all")));
    return Exit::done;
  }
  if (!asks_for_help(words)) {
    const bool names_tool = words.front() == "compat" && words.size() > 1;
    throw usage_error("there is no command '{}'; 'reshard --help' lists them",
                      join(std::span(words).first(names_tool ? 2 : 1), " "));
  }
  console.document(overview_of(commands));
  return Exit::done;
}

bool only_asks_for_text(const Words& words) {
  return words.empty() || matches_glob("@(--version|--man|help)", words.front()) || asks_for_help(words);
}

Exit run(const Words& words) {
  Terminal::Mode mode{.quiet = has_flag(words, "--quiet"), .json = has_flag(words, "--json")};
  catch_stop_signals();
  const bool works_alone = has_flag(words, "--no-mpi");
  const bool is_text = only_asks_for_text(words);
  std::unique_ptr<Group> group;
  try {
    if (works_alone && has_flag(words, "--mpi")) throw usage_error("expected --mpi or --no-mpi, found both");
    group = works_alone || is_text ? make_lone_group() : join_launched_ranks(has_flag(words, "--mpi"));
  } catch (const Error& error) {
    Terminal(mode).error(error);
    return exit_for(error.kind());
  }
  mode.speaks = is_text && !works_alone ? find_launcher().rank == 0 : group->rank() == 0;
  Terminal console(mode);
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

}  // namespace reshard::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a failure to allocate the error message itself can escape
int main(int argc, char** argv) { return static_cast<int>(reshard::cli::run({argv + 1, argv + argc})); }
