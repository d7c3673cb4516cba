#include <algorithm>

#include "base/text.hpp"
#include "commands/requests.hpp"
#include "commands/value_summary.hpp"
#include "pipeline/steps.hpp"

namespace reshard::cli {
namespace {

/// A tied weight counts once.
struct Totals {
  explicit Totals(const std::vector<Tensor>& all) : tensors(std::ssize(all)) {
    for (const Tensor& tensor : all) {
      if (!tensor.tied_to.empty()) continue;
      elements += tensor.count();
      bytes += tensor.size_bytes();
    }
  }
  [[nodiscard]] Value json() const {
    return Value::dict({{"tensors", tensors}, {"elements", elements}, {"bytes", bytes}});
  }
  [[nodiscard]] std::string text() const {
    return tensors == 0 ? "none"
                        : fmt::format("{}, {}, {}", counted(tensors, "tensor"), counted(elements, "element"),
                                      format_size(bytes));
  }

  int64_t tensors;
  int64_t elements = 0;
  int64_t bytes = 0;
};

std::vector<std::string> keys_of(const Value& dict) {
  std::vector<std::string> keys;
  for (const auto& entry : dict.entries())
    keys.push_back(entry.first.is_text() ? entry.first.as_text() : describe(entry.first));
  return keys;
}

Value json_of(const Tensor& tensor) {
  Value json = Value::dict({{"role", tensor.slot.empty() ? "model" : "optimizer"}, {"name", tensor.name}});
  if (!tensor.slot.empty()) json.set("slot", tensor.slot);
  json.set("dtype", name_of(tensor.dtype));
  json.set("shape", Value::list_of(tensor.shape));
  json.set("bytes", tensor.size_bytes());
  json.set("pieces", tensor.pieces.size());
  if (!tensor.tied_to.empty()) json.set("tied_to", tensor.tied_to);
  if (!tensor.rule.empty()) json.set("rule", tensor.rule);
  return json;
}

Lines tensor_table(const Checkpoint& checkpoint) {
  auto slots = slots_by_parameter(checkpoint.main().optimizer());
  std::vector<std::vector<std::string>> rows{{"TENSOR", "DTYPE", "SHAPE", "SIZE", "OPTIMIZER STATE"}};
  if (!std::ranges::all_of(checkpoint.main().tensors, &std::string::empty, &Tensor::rule))
    rows.front().emplace_back("RULE");
  const auto add_row = [&](const Tensor& tensor, std::string name, std::string remark) {
    rows.push_back({std::move(name), std::string(name_of(tensor.dtype)), to_string(tensor.shape),
                    format_size(tensor.size_bytes()), std::move(remark)});
    if (!tensor.rule.empty()) rows.back().push_back(tensor.rule);
  };
  for (const Tensor& tensor : checkpoint.main().tensors) {
    std::vector<std::string> names;
    for (const Tensor* slot : slots[tensor.name]) names.push_back(slot->slot);
    slots.erase(tensor.name);
    add_row(tensor, tensor.name,
            names.empty() && !tensor.tied_to.empty() ? "tied to " + tensor.tied_to : join(names, ", "));
  }
  for (const Tensor& tensor : checkpoint.main().optimizer().tensors) {
    if (slots.contains(tensor.name)) add_row(tensor, tensor.key(), "");
  }
  return table(rows);
}

struct Answer {
  Value json = Value::dict();
  Lines text;
};

/// One line for each step shows where a run went bad.
void add_values_of_step(const Workspace& workspace, const SourceRequest& request, Value& json,
                        std::vector<std::string>& row) {
  Workspace own = workspace.fresh();
  const Opened opened = open_checkpoint(own.inputs, request);
  json.set("stats", ValueSummary(own, opened.checkpoint).totals);
  Value shown = json.at("stats").at("model").shallow_copy();
  for (const char* key : {"nan", "inf"}) shown.set(key, json.at("stats").at("all").at(key));
  const std::vector<std::string> cells = ValueSummary::cells_of(shown);
  row.insert(row.end() - 1, cells.begin(), cells.end());
}

Answer describe_run(const Call& call, const Workspace& workspace, Run& run) {
  Value steps = Value::list();
  std::vector<std::vector<std::string>> rows{{"STEP", "NAME", "FORMAT", "SHARDS", "SIZE", "STATE"}};
  const std::vector<std::string> titles =
      call.arguments.has("stats") ? ValueSummary::titles() : std::vector<std::string>();
  rows.front().insert(rows.front().end() - 1, titles.begin(), titles.end());
  for (size_t i = 0; i < run.steps().size(); ++i) {
    const Step& step = run.examine(i);
    const auto if_known = [&](const Value& value) { return step.format.empty() ? Value() : value; };
    steps.push_back(Value::dict({{"step", step.number},
                                 {"name", step.name},
                                 {"complete", step.is_complete},
                                 {"latest", step.is_latest},
                                 {"format", if_known(step.format)},
                                 {"shards", if_known(step.shards)},
                                 {"bytes", if_known(step.bytes)},
                                 {"problem", step.is_complete ? Value() : Value(step.problem)}}));
    rows.push_back({std::to_string(step.number), step.name, step.format,
                    step.format.empty() ? "" : std::to_string(step.shards),
                    step.format.empty() ? "" : format_size(step.bytes),
                    !step.is_complete ? "incomplete: " + step.problem
                    : step.is_latest  ? "complete, latest"
                                      : "complete"});
    if (Value json = steps.items().back(); !titles.empty() && step.is_complete) {
      SourceRequest request = run.request_for(step);
      request.read.only_listed = request.read.spares_checksums = false;
      add_values_of_step(workspace, request, json, rows.back());
    } else {
      rows.back().insert(rows.back().end() - 1, titles.size(), "");
    }
  }
  return {Value::dict({{"steps", steps}}), table(rows)};
}

Answer describe_checkpoint(const Call& call, Workspace& workspace, const SourceRequest& request) {
  const Opened opened = open_checkpoint(workspace.inputs, request);
  const Checkpoint& checkpoint = opened.checkpoint;
  std::optional<ValueSummary> values;
  if (call.arguments.has("stats")) values.emplace(workspace, checkpoint);
  int64_t bytes_read = workspace.inputs.files.bytes_read();
  call.group.sum({&bytes_read, 1});

  Value files = Value::list();
  int64_t file_bytes = 0;
  for (const SourceFile* file : opened.source->used()) {
    files.push_back(Value::dict({{"name", file->name}, {"size", file->size}}));
    file_bytes += file->size;
  }
  Value tensors = Value::list();
  for (const auto* part : {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors}) {
    for (const Tensor& tensor : *part) {
      Value json = json_of(tensor);
      if (values) json.set("stats", values->by_tensor.at(&tensor));
      tensors.push_back(json);
    }
  }
  Value groups = Value::list();
  for (const ParameterGroup& group : checkpoint.main().optimizer().groups) {
    groups.push_back(Value::dict(
        {{"options", group.options.without({"params"})}, {"parameters", Value::list_of(group.parameters)}}));
  }
  const std::string& unsupported = checkpoint.main().optimizer().unsupported;
  const Totals model(checkpoint.main().tensors);
  const Totals optimizer(checkpoint.main().optimizer().tensors);
  const std::vector<std::string> state = keys_of(checkpoint.state);
  const std::vector<std::string> shard_state =
      keys_of(checkpoint.shard_state.empty() ? Value::dict() : checkpoint.shard_state.front());

  std::vector<std::vector<std::string>> rows{
      {"format", checkpoint.format},
      {"shards", std::to_string(checkpoint.shards)},
      {"step", checkpoint.step ? std::to_string(*checkpoint.step) : "not recorded"},
      {"files", fmt::format("{}, {}", files.items().size(), format_size(file_bytes))},
      {"model", model.text()},
      {"optimizer", (unsupported.empty() ? optimizer.text() : "unsupported") +
                        (groups.empty() ? "" : ", " + counted(std::ssize(groups.items()), "group"))}};
  if (!state.empty()) rows.push_back({"other state", list_some(state, 8)});
  if (!shard_state.empty()) rows.push_back({"per shard", list_some(shard_state, 8)});
  Lines text = table(rows);
  text.emplace_back();
  std::ranges::move(values ? values->text : tensor_table(checkpoint), std::back_inserter(text));

  call.console.notes(checkpoint.notes);
  Answer answer{Value::dict({{"format", checkpoint.format},
                             {"shards", checkpoint.shards},
                             {"step", checkpoint.step ? Value(*checkpoint.step) : Value()},
                             {"model", model.json()},
                             {"optimizer", optimizer.json()},
                             {"files", files},
                             {"tensors", tensors},
                             {"groups", groups},
                             {"state", Value::list_of(state)},
                             {"shard_state", Value::list_of(shard_state)},
                             {"bytes", Value::dict({{"read", bytes_read}})},
                             {"ledger", to_value(opened.ledger)},
                             {"notes", to_value(checkpoint.notes)}}),
                text};
  if (values) answer.json.set("stats", values->totals);
  return answer;
}

/// A folder can be both: a run whose pointer names a checkpoint, or one with an export beside its steps.
Exit run_inspect(const Call& call) {
  if (call.arguments.operands().empty()) throw usage_error("inspect expects a source: reshard inspect SRC...");
  Workspace workspace = workspace_of(call);
  SourceRequest request = source_request(call, workspace, call.arguments.operands());
  request.read.only_listed = request.read.spares_checksums = !call.arguments.has("stats");
  std::optional<Run> run;
  Answer answer;
  std::exception_ptr refusal;
  try {
    together(call.group, [&] { answer = describe_checkpoint(call, workspace, request); });
  } catch (const Error& error) {
    if (!is_bad_input(error) || request.paths.size() != 1) throw;
    refusal = std::current_exception();
  }
  if (request.paths.size() == 1 && from_rank(call.group, 0, [&] {
        Storage& storage = workspace.inputs.storage;
        return is_folder(storage, request.paths.front()) && !storage.list(request.paths.front()).empty();
      }))
    run.emplace(workspace, request);
  if (run && run->steps().size() > (refusal ? 0 : 1)) {
    Answer steps = describe_run(call, workspace, *run);
    const bool is_usable = !run->has_pointer() && (run->steps().size() > 1 || run->steps().front().is_complete);
    if (refusal && !is_usable && run->steps().size() == 1) std::rethrow_exception(refusal);
    if (refusal && is_usable) refusal = nullptr;
    answer.json.set("steps", steps.json.at("steps"));
    if (!answer.text.empty()) steps.text.emplace_back();
    answer.text.insert(answer.text.begin(), steps.text.begin(), steps.text.end());
  }
  if (!refusal || !call.arguments.has("json")) call.console.answer(answer.json, answer.text);
  if (refusal) std::rethrow_exception(refusal);
  return Exit::done;
}

}  // namespace

Command inspect_command() {
  return {.name = "inspect",
          .operands = "SRC...",
          .summary = "show a checkpoint's format, shards, step and tensors, or a run's steps",
          .details =
              "Without --stats it reads no bulk data.\nIt exits 3 if a shard is missing, doubled, cut short or from "
              "another save.",
          .examples = {"reshard inspect step1000", "reshard inspect s3://bucket/run", "reshard inspect run --stats",
                       "reshard inspect 'step1000/rank-*-model.pth' --json"},
          .options = {{"Inspect",
                       {{"stats", "",
                         "read all values, and show their range, mean and norm, and the NaNs, infinities and zeros"}}},
                      source_options(),
                      run_options(),
                      bucket_options()},
          .run = run_inspect};
}

}  // namespace reshard::cli
