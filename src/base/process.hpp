/// This process's surroundings, and the programs that it starts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reshard {

/// Empty if the variable is not set.
[[nodiscard]] std::string environment(const char* name);

/// Equal for two processes exactly when they have one running kernel, as the containers of one machine do.
[[nodiscard]] std::uint64_t kernel_identity();
/// Equal for two processes exactly when they have one kernel, host name and space of process ids.
[[nodiscard]] std::uint64_t host_identity();
[[nodiscard]] std::int64_t process_id();
/// Of a process with this one's `host_identity`.
[[nodiscard]] bool is_alive(std::int64_t process);

/// The paths of this process's program, its parent's, and so on, as far as they may be read.
[[nodiscard]] std::vector<std::string> programs_from_this_one_up();

/// 16 hexadecimal digits that no other run will choose.
[[nodiscard]] std::string random_token();
/// From 0 up to 1.
[[nodiscard]] double random_fraction();

/// Splits a command at white space, minding quotes and backslashes as a shell does. It expands nothing.
[[nodiscard]] std::vector<std::string> split_command(std::string_view command);

struct ProgramResult {
  int status = 0;  ///< 128 and the signal's number if one ended it.
  std::string output;
};

enum class ProgramOutput : std::uint8_t { captured, to_stderr };

/// Runs a program to its end, without a shell, and without the variables that would make it take itself for a rank.
[[nodiscard]] ProgramResult run_program(const std::vector<std::string>& words, ProgramOutput output);

}  // namespace reshard
