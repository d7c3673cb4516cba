/// Short ways to make an `Error`. A message says what was expected, what was found and, where one is known, the remedy.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "reshard/error.hpp"

namespace reshard {

template <class... Args>
[[nodiscard]] Error usage_error(fmt::format_string<Args...> text, Args&&... args) {
  return {ErrorKind::usage, "", fmt::format(text, std::forward<Args>(args)...)};
}

/// Bad input, met by code that does not know the file. An enclosing `blame` supplies it.
template <class... Args>
[[nodiscard]] Error input_error(fmt::format_string<Args...> text, Args&&... args) {
  return {ErrorKind::input, "", fmt::format(text, std::forward<Args>(args)...)};
}

template <class... Args>
[[nodiscard]] Error file_error(std::string path, fmt::format_string<Args...> text, Args&&... args) {
  return {ErrorKind::input, std::move(path), fmt::format(text, std::forward<Args>(args)...)};
}

/// Whether the fault lies in what was read, and not in the request or the machine.
[[nodiscard]] inline bool is_bad_input(const Error& error) {
  return error.kind() == ErrorKind::input || error.kind() == ErrorKind::checksum;
}

/// Tells whether `work` succeeded. It is for tidying up, where a failure leaves no more than the next run can mend.
template <class Work>
bool attempt(Work&& work) noexcept {
  try {
    std::forward<Work>(work)();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// Calls `work`, and lays any bad input that names no file at the door of `path`.
template <class Work>
decltype(auto) blame(const std::string& path, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Error& error) {
    if (!error.path().empty() || !is_bad_input(error)) throw;
    throw Error(error.kind(), path, error.problem());
  }
}

/// Guards an invariant of our own. It stays on in release builds, since a wrong checkpoint costs more than a branch.
inline void ensure(bool holds, std::string_view claim) {
  if (!holds) throw Error(ErrorKind::system, "", fmt::format("internal error, please report it: expected {}", claim));
}

}  // namespace reshard
