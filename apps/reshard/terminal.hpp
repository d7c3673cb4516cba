/// All that the program prints. Results go to stdout and the rest to stderr, from rank 0 only.
#pragma once

#include "commands/console.hpp"

namespace reshard::cli {

/// Each line is made printable on its way out.
class Terminal final : public Console {
 public:
  struct Mode {
    bool speaks = true;  ///< False on all ranks but the first.
    bool quiet = false;  ///< Nothing but errors and what was asked for.
    bool json = false;
  };

  explicit Terminal(Mode mode);

  void answer(const Value& json, const Lines& text) override;
  void report(const Value& json, const Lines& text) override { answer(json, mode_.quiet ? Lines() : text); }
  void document(std::string_view text) override;
  void notes(const Notes& notes) override;
  void event(std::string_view text, bool is_failure) override;
  /// Says nothing during the first second.
  void progress(int64_t done_bytes, int64_t total_bytes) override;
  [[nodiscard]] int stop_requests() override;
  void give_up(const Error& error) override;

  void error(const Error& error);

 private:
  using Clock = std::chrono::steady_clock;

  void clear_progress();

  Mode mode_;
  bool is_terminal_;
  Clock::time_point progress_start_;
  int64_t progress_total_ = -1;
  double next_progress_ = 0;
  bool shows_progress_ = false;
};

}  // namespace reshard::cli
