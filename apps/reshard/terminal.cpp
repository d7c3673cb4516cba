#include "terminal.hpp"

#include <cstdio>

#include <unistd.h>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "commands/command.hpp"
#include "signals.hpp"

namespace reshard::cli {
namespace {

/// A closed stderr is no reason to stop a conversion.
void say(std::string_view text) { std::ignore = std::fwrite(text.data(), 1, text.size(), stderr); }

bool print(std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds) + 1;
  if (whole >= 3600) return fmt::format("{} h {:02} min", whole / 3600, whole % 3600 / 60);
  return whole >= 60 ? fmt::format("{} min {:02} s", whole / 60, whole % 60) : fmt::format("{} s", whole);
}

}  // namespace

Terminal::Terminal(Mode mode) : mode_(mode), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Terminal::clear_progress() {
  if (std::exchange(shows_progress_, false)) say("\r\033[K");
}

void Terminal::document(std::string_view text) {
  if (mode_.speaks && !print(text)) throw Error(ErrorKind::system, "", "cannot write to standard output");
}

void Terminal::answer(const Value& json, const Lines& text) {
  if (!mode_.speaks) return;
  clear_progress();
  std::string all = mode_.json ? to_json(json) + "\n" : "";
  for (size_t i = 0; !mode_.json && i < text.size(); ++i) all += printable(text[i]) + "\n";
  document(all);
}

void Terminal::notes(const Notes& notes) {
  if (!mode_.speaks || mode_.quiet) return;
  clear_progress();
  for (const Note& note : notes.all()) say(fmt::format("reshard: {}: {}\n", note.kind, printable(note.text)));
}

void Terminal::event(std::string_view text, bool is_failure) {
  if (!mode_.speaks || (mode_.quiet && !is_failure)) return;
  clear_progress();
  say(fmt::format("reshard: {}\n", printable(text)));
}

void Terminal::progress(int64_t done_bytes, int64_t total_bytes) {
  if (!mode_.speaks || mode_.quiet) return;
  if (std::exchange(progress_total_, total_bytes) != total_bytes) {
    progress_start_ = Clock::now();
    next_progress_ = 1;
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - progress_start_).count();
  if (seconds < next_progress_ || done_bytes == 0 || done_bytes >= total_bytes) return;
  next_progress_ = seconds + (is_terminal_ ? 0.2 : 10);
  const double rate = static_cast<double>(done_bytes) / seconds;
  const std::string line = fmt::format("reshard: {} of {}, {}/s, {} left", format_size(done_bytes),
                                       format_size(total_bytes), format_size(static_cast<int64_t>(rate)),
                                       format_duration(static_cast<double>(total_bytes - done_bytes) / rate));
  say(is_terminal_ ? fmt::format("\r{}\033[K", line) : line + "\n");
  shows_progress_ = is_terminal_;
}

int Terminal::stop_requests() { return stop_signals_received(); }

/// Any rank may be the one that knows, and the main thread may be using this object.
void Terminal::give_up(const Error& error) {
  Terminal({.json = mode_.json}).error(error);
  ::_exit(static_cast<int>(Exit::system));
}

void Terminal::error(const Error& error) {
  if (!mode_.speaks) return;
  clear_progress();
  say(fmt::format("reshard: {}{}\n", error.kind() == ErrorKind::stopped ? "" : "error: ", printable(error.what())));
  if (!mode_.json) return;
  const Value path = error.path().empty() ? Value() : Value(error.path());
  const Value json = Value::dict({{"kind", name_of(error.kind())}, {"path", path}, {"message", error.problem()}});
  print(to_json(Value::dict({{"error", json}})) + "\n");
}

}  // namespace reshard::cli
