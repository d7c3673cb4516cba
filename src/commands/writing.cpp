#include "commands/writing.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "commands/plan_page.hpp"

namespace reshard::cli {
namespace {

std::string layout_name(const std::string& format, int shards) {
  return shards == 1 ? format : fmt::format("{} ({} shards)", format, shards);
}

std::string summary_of(const Conversion& conversion) {
  const Manifest& manifest = conversion.manifest;
  const std::vector<int64_t> sizes = conversion.file_sizes();
  return fmt::format("{} -> {}: {} in {}", layout_name(manifest.source_format, manifest.source_shards),
                     conversion.is_copy() ? "copy" : layout_name(manifest.format, manifest.shards),
                     format_size(std::reduce(sizes.begin(), sizes.end())), counted(std::ssize(sizes), "file"));
}

}  // namespace

Exit show_plan(const Call& call, const Workspace& workspace, const Conversion& conversion, int ranks) {
  const bool draws = call.arguments.has("html") && call.group.rank() == 0;
  const auto [plan, html] = draws ? page_of_plan(workspace, conversion, ranks, summary_of(conversion))
                                  : PlanPage{estimate(workspace, conversion, ranks)};
  if (draws) local_storage().put(call.arguments.text("html"), html, Durability::unsynced);
  Value files = Value::list();
  std::vector<std::vector<std::string>> file_rows{{"FILE", "SIZE"}};
  for (const Manifest::File& file : conversion.manifest.files) {
    files.push_back(Value::dict({{"name", file.name}, {"size", file.size}}));
    file_rows.push_back({file.name, format_size(file.size)});
  }
  Value loads = Value::list();
  RankLoad total;
  RankLoad most;
  for (const RankLoad& load : plan.loads) {
    loads.push_back(Value::dict({{"read", load.read}, {"sent", load.sent}, {"written", load.written}}));
    total = {total.read + load.read, total.sent + load.sent, total.written + load.written};
    most = {std::max(most.read, load.read), std::max(most.sent, load.sent), std::max(most.written, load.written)};
  }
  const auto row = [](std::string name, const RankLoad& load) {
    return std::vector{std::move(name), format_size(load.read), format_size(load.sent), format_size(load.written)};
  };
  Lines text{summary_of(conversion), fmt::format("{}, transport {}", counted(ranks, "rank"), name_of(plan.transport)),
             ""};
  std::ranges::move(table({{"", "READ", "SENT", "WRITTEN"}, row("all ranks", total), row("busiest rank", most)}),
                    std::back_inserter(text));
  text.emplace_back();
  std::ranges::move(table(file_rows), std::back_inserter(text));

  Value json = to_value(conversion.manifest);
  json.set("files", files);
  json.set("transport", name_of(plan.transport));
  json.set("bytes", Value::dict({{"read", total.read}, {"sent", total.sent}, {"written", total.written}}));
  json.set("loads", loads);
  call.console.notes(conversion.manifest.notes);
  call.console.answer(json, text);
  return Exit::done;
}

Exit write_and_report(const Call& call, Workspace& workspace, Conversion& conversion, const Destination& destination) {
  if (call.arguments.has("dry-run")) {
    call.console.notes(check_destination(workspace, conversion, destination));
    return show_plan(call, workspace, conversion, call.group.size());
  }
  const double seconds_to_plan = call.console.seconds_since_start();
  const Outcome outcome = write_output(workspace, conversion, destination);
  const double seconds = call.console.seconds_since_start();

  Value json = to_value(conversion.manifest);
  json.set("destination", destination.path);
  json.set("already_done", outcome.was_done);
  json.set("ranks", call.group.size());
  json.set("transport", name_of(outcome.transport));
  json.set("bytes", Value::dict({{"read", outcome.bytes_read},
                                 {"sent", outcome.bytes_sent},
                                 {"written", outcome.bytes_written},
                                 {"resumed", outcome.bytes_resumed}}));
  Value crossed = Value::dict();
  for (const auto& [file, bytes] : outcome.bytes_crossed) {
    const std::string path = workspace.inputs.files.path(file);
    crossed.set(path, bytes + (crossed.has(path) ? crossed.at(path).as_integer() : 0));
  }
  json.set("crossed_nodes", crossed);
  json.set("sites", outcome.sites);
  json.set("run_notes", to_value(outcome.notes));
  json.set("seconds",
           Value::dict({{"plan", seconds_to_plan}, {"write", seconds - seconds_to_plan}, {"total", seconds}}));
  json.set("phases", phases_of(workspace));
  call.console.notes(conversion.manifest.notes);
  call.console.notes(outcome.notes);
  call.console.report(json,
                      {outcome.was_done ? fmt::format("{}, already in {}", summary_of(conversion), destination.path)
                                        : fmt::format("{}, written to {} in {:.2f} s by {}", summary_of(conversion),
                                                      destination.path, seconds, counted(call.group.size(), "rank"))});
  return Exit::done;
}

Exit write_made_up(const Call& call, const std::function<Checkpoint(Inputs&)>& make) {
  const OutputRequest output = output_request(call);
  if (output.format.empty() && output.shards && output.like.empty())
    throw usage_error("--shards needs --to, since these tensors have no format of their own");
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  describe_conversion(workspace, {.checkpoint = make(workspace.inputs)}, output, conversion);
  return write_and_report(call, workspace, conversion,
                          destination_of(call.arguments, call.arguments.operands().front()));
}

}  // namespace reshard::cli
