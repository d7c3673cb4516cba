#include "api/session.hpp"

#include "base/text.hpp"
#include "codec/json.hpp"
#include "comm/launch.hpp"

namespace reshard {

Session::Session(Control control)
    : control_(std::move(control)),
      group_(control_.communicator ? borrow_ranks(control_.communicator->fortran_handle) : make_lone_group()) {}

Report Session::run(const std::vector<cli::OptionGroup>& known, const Options& options,
                    const std::vector<std::string>& operands, const std::function<cli::Exit(const cli::Call&)>& work) {
  together(*group_, [&] {
    if (options.contains("stall-timeout"))
      throw usage_error("--stall-timeout ends the process, which the library never does; use the command for that");
    const cli::Arguments arguments(known, options, operands);
    report_.ok = work({arguments, *group_, *this}) == cli::Exit::done;
  });
  return report_;
}

void Session::answer(const Value& json, const cli::Lines& text) {
  report_.json = to_json(json);
  for (const std::string& line : text) report_.text += printable(line) + "\n";
}

void Session::notes(const Notes& notes) {
  for (const Note& note : notes.all()) report_.notes.push_back(fmt::format("{}: {}", note.kind, printable(note.text)));
}

void Session::progress(int64_t done_bytes, int64_t total_bytes) {
  if (control_.progress) control_.progress(done_bytes, total_bytes);
}

}  // namespace reshard
