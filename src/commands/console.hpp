/// Whoever has given a command: a person at a terminal, or a program through the library.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "model/note.hpp"
#include "model/value.hpp"

namespace reshard::cli {

/// Lines of text, which may hold names from a checkpoint as they are.
using Lines = std::vector<std::string>;

/// Pads the cells of each column to one width.
[[nodiscard]] Lines table(const std::vector<std::vector<std::string>>& rows);

/// Every rank makes the same calls.
class Console {
 public:
  virtual ~Console() = default;

  /// What the user asked to see.
  virtual void answer(const Value& json, const Lines& text) = 0;
  /// What was done, which `--quiet` leaves unsaid.
  virtual void report(const Value& json, const Lines& text) { answer(json, text); }
  /// An answer that is a whole document, in a form of its own.
  virtual void document(std::string_view /*text*/) {}
  virtual void notes(const Notes& notes) = 0;
  /// Something that has happened on the way, in a command that does many things.
  virtual void event(std::string_view /*text*/, bool /*is_failure*/) {}
  virtual void progress(int64_t done_bytes, int64_t total_bytes) = 0;

  /// How often the command has been asked to stop. It may be called from any thread.
  [[nodiscard]] virtual int stop_requests() = 0;
  /// Ends the process, after a stall that no exception can leave. It may be called from any thread.
  virtual void give_up(const Error& /*error*/) {}

  [[nodiscard]] double seconds_since_start() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace reshard::cli
