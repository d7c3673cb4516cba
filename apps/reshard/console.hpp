/// All that the program prints. Results go to stdout and the rest to stderr, from rank 0 only.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "model/note.hpp"
#include "model/value.hpp"

namespace reshard::cli {

/// Lines of text. Each is made printable on its way out, since it may hold names from a checkpoint.
using Lines = std::vector<std::string>;

/// Pads the cells of each column to one width.
[[nodiscard]] Lines table(const std::vector<std::vector<std::string>>& rows);

class Console {
 public:
  struct Mode {
    bool speaks = true;  ///< False on all ranks but the first.
    bool quiet = false;  ///< Nothing but errors and what was asked for.
    bool json = false;
  };

  explicit Console(Mode mode);

  /// What the user asked to see.
  void answer(const Value& json, const Lines& text);
  /// What was done, which `--quiet` leaves unsaid.
  void report(const Value& json, const Lines& text) { answer(json, mode_.quiet ? Lines() : text); }
  void help(std::string_view text);
  void notes(const Notes& notes);
  /// Something that has happened on the way, in a command that does many things.
  void event(std::string_view text, bool is_failure = false);
  /// Says nothing during the first second.
  void progress(int64_t done_bytes, int64_t total_bytes);
  void error(const Error& error);

  [[nodiscard]] double seconds_since_start() const;

 private:
  using Clock = std::chrono::steady_clock;

  void clear_progress();

  Mode mode_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point progress_start_;
  int64_t progress_total_ = -1;
  double next_progress_ = 0;
  bool shows_progress_ = false;
};

}  // namespace reshard::cli
