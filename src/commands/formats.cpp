#include "commands/command.hpp"
#include "formats/format.hpp"

namespace reshard::cli {
namespace {

Exit run_formats(const Call& call) {
  if (!call.arguments.operands().empty()) throw usage_error("formats takes no operand");
  Value formats = Value::list();
  std::vector<std::vector<std::string>> rows{{"FORMAT", "READ", "WRITE", "WHAT IT IS"}};
  for (const Format* row : all_formats()) {
    const Format& format = *row;
    const bool writes = format.is_written();
    formats.push_back(Value::dict({{"name", format.name},
                                   {"read", true},
                                   {"write", writes},
                                   {"sharded", format.kind == Format::Kind::sharded},
                                   {"summary", format.summary}}));
    rows.push_back({std::string(format.name), "yes", writes ? "yes" : "no", std::string(format.summary)});
  }
  call.console.answer(Value::dict({{"formats", formats}}), table(rows));
  return Exit::done;
}

}  // namespace

Command formats_command() {
  return {.name = "formats",
          .summary = "list what can be read and written",
          .details = "These are the names that --from and --to take.",
          .examples = {"reshard formats --json"},
          .run = run_formats};
}

}  // namespace reshard::cli
