/// A command is one file, which parses, calls and reports, and one row in `apps/reshard/main.cpp`.
#pragma once

#include "comm/group.hpp"
#include "commands/arguments.hpp"
#include "commands/console.hpp"

namespace reshard::cli {

enum class Exit : std::uint8_t { done = 0, differs = 1, usage = 2, input = 3, system = 4, stopped = 75 };

[[nodiscard]] inline Exit exit_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage: return Exit::usage;
    case ErrorKind::input:
    case ErrorKind::checksum: return Exit::input;
    case ErrorKind::stopped: return Exit::stopped;
    default: return Exit::system;
  }
}

struct Call {
  const Arguments& arguments;
  Group& group;
  Console& console;
};

struct Command {
  std::string name;  ///< One word, or "compat" and a tool.
  std::string operands;
  std::string summary;
  std::string details;
  std::vector<std::string> examples;
  std::vector<OptionGroup> options;
  Exit (*run)(const Call&) = nullptr;
  std::vector<std::string> common_options;  ///< If there are any, `--help` shows only these.
};

[[nodiscard]] Command convert_command();
[[nodiscard]] Command average_command();
[[nodiscard]] Command inspect_command();
[[nodiscard]] Command plan_command();
[[nodiscard]] Command verify_command();
[[nodiscard]] Command digest_command();
[[nodiscard]] Command copy_command();
[[nodiscard]] Command batch_command();
[[nodiscard]] Command upload_command();
[[nodiscard]] Command clean_command();
[[nodiscard]] Command sample_command();
[[nodiscard]] Command formats_command();
[[nodiscard]] std::vector<Command> compat_commands();

}  // namespace reshard::cli
