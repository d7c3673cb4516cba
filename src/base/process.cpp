#include "base/process.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checksums.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

std::string first_line_of(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::vector<char*> variables_for_child() {
  constexpr std::array<std::string_view, 8> of_launchers{
      "OMPI_COMM_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix",
      "PMIX_",      "PMI_",           "PALS_",        "SLURM_STEP_NUM_TASKS="};
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto is_start = [&](std::string_view prefix) { return std::string_view(*entry).starts_with(prefix); };
    if (std::ranges::none_of(of_launchers, is_start)) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

std::string read_to_end(int descriptor) {
  std::string all;
  std::array<char, 4096> part{};
  for (ssize_t got = 0; (got = ::read(descriptor, part.data(), part.size())) != 0;) {
    if (got < 0 && errno != EINTR) break;
    if (got > 0) all.append(part.data(), static_cast<size_t>(got));
  }
  return all;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets the environment
  return value == nullptr ? "" : value;
}

std::uint64_t kernel_identity() {
  const std::string boot = first_line_of("/proc/sys/kernel/random/boot_id");
  return hash_of(boot.empty() ? random_token() : boot);
}

std::uint64_t host_identity() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  struct stat space{};
  ::stat("/proc/self/ns/pid", &space);
  return hash_of(first_line_of("/proc/sys/kernel/random/boot_id"), hash_of(host.data(), space.st_ino));
}

std::int64_t process_id() { return ::getpid(); }

bool is_alive(std::int64_t process) {
  if (::kill(static_cast<pid_t>(process), 0) != 0 && errno == ESRCH) return false;
  return !contains(first_line_of(fmt::format("/proc/{}/stat", process)), ") Z ");
}

std::vector<std::string> programs_from_this_one_up() {
  std::vector<std::string> programs;
  for (std::string folder = "/proc/self";;) {
    std::error_code failure;
    const std::filesystem::path program = std::filesystem::read_symlink(folder + "/exe", failure);
    const std::string status = first_line_of(folder + "/stat");
    if (failure || !contains(status, ") ")) return programs;
    programs.push_back(program);
    folder = "/proc/" + split(status.substr(status.rfind(") ")), ' ').at(2);
  }
}

std::string random_token() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

double random_fraction() {
  std::random_device device;
  return std::generate_canonical<double, 32>(device);
}

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < command.size(); ++i) {
    const char letter = command[i];
    if (quote == 0 && contains(" \t\r\n", {&letter, 1})) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool escapes = letter == '\\' && i + 1 < command.size() &&
                         (quote == 0 || (quote == '"' && contains("\"\\", command.substr(i + 1, 1))));
    if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += escapes ? command[++i] : letter;
    }
  }
  if (quote != 0) throw usage_error("a command has a {} that is never closed", quote);
  if (words.empty()) throw usage_error("expected a command, found only white space");
  return words;
}

ProgramResult run_program(const std::vector<std::string>& words, ProgramOutput output) {
  const auto failure = [&](int code) {
    return Error(ErrorKind::system, words.front(), "cannot run it: " + std::generic_category().message(code));
  };
  std::vector<std::string> copies = words;
  std::vector<char*> arguments;
  for (std::string& word : copies) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) throw failure(errno);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output == ProgramOutput::captured ? pipe[1] : STDERR_FILENO,
                                     STDOUT_FILENO);
  pid_t child = 0;
  const int code =
      ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), variables_for_child().data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(pipe[1]);
  ProgramResult result{.output = read_to_end(pipe[0])};
  ::close(pipe[0]);
  if (code != 0) throw failure(code);

  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) throw failure(errno);
  }
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

}  // namespace reshard
