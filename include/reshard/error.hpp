/// The one exception type that reshard throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace reshard {

enum class ErrorKind : std::uint8_t {
  usage,     ///< The request cannot be carried out as it was put.
  input,     ///< The source is missing, cut short, malformed or unsupported.
  checksum,  ///< Stored bytes do not match their stored checksum.
  system,    ///< Storage, the network, MPI or the machine failed.
  busy,      ///< Another run is writing to the same destination.
  stopped,   ///< It was asked to stop. The same request goes on from where it got to.
};

[[nodiscard]] constexpr std::string_view name_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage: return "usage";
    case ErrorKind::input: return "input";
    case ErrorKind::checksum: return "checksum";
    case ErrorKind::busy: return "busy";
    case ErrorKind::stopped: return "stopped";
    default: return "system";
  }
}

class [[gnu::visibility("default")]] Error : public std::runtime_error {
 public:
  /// `path` names the file at fault, and is empty when there is none.
  Error(ErrorKind kind, std::string path, std::string problem)
      : std::runtime_error(path.empty() ? problem : path + ": " + problem),
        kind_(kind),
        path_(std::move(path)),
        problem_(std::move(problem)) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  ErrorKind kind_;
  std::string path_;
  std::string problem_;
};

}  // namespace reshard
