/// One call of the library, made to look like a command line.
#pragma once

#include "commands/command.hpp"
#include "reshard/reshard.hpp"

namespace reshard {

/// It keeps what a terminal would show.
class Session final : public cli::Console {
 public:
  /// Collective.
  explicit Session(Control control);

  /// Collective. Checks the options against `known`, and runs `work` so that all ranks fail together.
  Report run(const std::vector<cli::OptionGroup>& known, const Options& options,
             const std::vector<std::string>& operands, const std::function<cli::Exit(const cli::Call&)>& work);

  void answer(const Value& json, const cli::Lines& text) override;
  void notes(const Notes& notes) override;
  void progress(int64_t done_bytes, int64_t total_bytes) override;
  [[nodiscard]] int stop_requests() override { return control_.should_stop && control_.should_stop() ? 1 : 0; }

 private:
  Control control_;
  std::unique_ptr<Group> group_;
  Report report_;
};

}  // namespace reshard
