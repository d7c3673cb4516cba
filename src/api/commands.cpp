/// The functions that mirror a command.
#include "api/session.hpp"

namespace reshard {
namespace {

Report run(const cli::Command& command, const std::vector<std::string>& operands, const Options& options,
           const Control& control) {
  return Session(control).run(command.options, options, operands, command.run);
}

}  // namespace

Report inspect(const std::string& source, const Options& options, const Control& control) {
  return run(cli::inspect_command(), {source}, options, control);
}

Report convert(const std::string& source, const std::string& destination, const Options& options,
               const Control& control) {
  return run(cli::convert_command(), {source, destination}, options, control);
}

Report verify(const std::string& source, const Options& options, const Control& control) {
  return run(cli::verify_command(), {source}, options, control);
}

Report average(const std::vector<std::string>& sources, const std::string& destination, const Options& options,
               const Control& control) {
  Options all = options;
  all.emplace("out", destination);
  return run(cli::average_command(), sources, all, control);
}

Report verify_average(const std::vector<std::string>& sources, const std::string& mean, const Options& options,
                      const Control& control) {
  Options all = options;
  all.emplace("average", "");
  std::vector<std::string> operands = sources;
  operands.push_back(mean);
  return run(cli::verify_command(), operands, all, control);
}

Report compare(const std::string& a, const std::string& b, const Options& options, const Control& control) {
  return run(cli::verify_command(), {a, b}, options, control);
}

}  // namespace reshard
