#include <map>

#include "base/text.hpp"
#include "commands/command.hpp"
#include "formats/format.hpp"

namespace reshard::cli {
namespace {

/// For each family, the frameworks other than transformers whose names reshard knows.
Value list_families(std::vector<std::vector<std::string>>& rows) {
  using enum family::Dialect;
  std::map<std::string, std::vector<std::string>> frameworks;
  for (const family::Dialect dialect : {megatron, torchtitan, meta, olmo, olmo_core, smp, maxtext}) {
    for (const family::Family& one : family::Family::all_with(dialect))
      frameworks[one.name].emplace_back(name_of(dialect));
  }
  Value families = Value::list();
  for (const auto& [type, names] : frameworks) {
    families.push_back(Value::dict({{family::type_key, type}, {"frameworks", Value::list_of(names)}}));
    rows.push_back({type, join(names, ", ")});
  }
  return families;
}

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
  std::vector<std::vector<std::string>> family_rows{{"MODEL TYPE", "FRAMEWORKS BESIDE TRANSFORMERS"}};
  const Value families = list_families(family_rows);
  Lines lines = table(rows);
  lines.emplace_back();
  std::ranges::move(table(family_rows), std::back_inserter(lines));
  call.console.answer(Value::dict({{"formats", formats}, {"families", families}}), lines);
  return Exit::done;
}

}  // namespace

Command formats_command() {
  return {.name = "formats",
          .summary = "list what can be read and written",
          .details =
              "These are the names that --from and --to take, and the models whose tensors can be renamed between "
              "frameworks.",
          .examples = {"reshard formats --json"},
          .run = run_formats};
}

}  // namespace reshard::cli
