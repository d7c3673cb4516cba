#include "commands/value_summary.hpp"

#include "pipeline/statistics.hpp"

namespace reshard::cli {

ValueSummary::ValueSummary(Workspace& workspace, const Checkpoint& checkpoint) {
  const Part& part = checkpoint.main();
  std::vector<const Tensor*> read;
  for (const auto* tensors : {&part.tensors, &part.optimizer().tensors}) {
    for (const Tensor& tensor : *tensors) {
      if (has_sums(tensor.dtype) && tensor.tied_to.empty()) read.push_back(&tensor);
    }
  }
  for (const Tensor& tensor : checkpoint.attached) {
    if (is_castable(tensor.dtype) && (!tensor.pieces.empty())) read.push_back(&tensor);
  }
  const std::vector<Statistics> found = statistics_of(workspace, checkpoint, read);

  Statistics model;
  Statistics other;
  Statistics all;
  std::map<std::string, Statistics> slots;
  std::map<std::string, Value> by_name;
  for (size_t i = 0; i < read.size(); ++i) {
    const Tensor& tensor = *read[i];
    const bool is_other = checkpoint.is_attached(tensor);
    (is_other ? other : tensor.slot.empty() ? model : slots[tensor.slot]).add(found[i]);
    all.add(found[i]);
    if (!is_other) by_name[tensor.key()] = by_tensor[&tensor] = found[i].to_value();
  }

  std::vector<std::vector<std::string>> rows{titles()};
  rows.front().insert(rows.front().begin(), "VALUES OF");
  const auto add_row = [&](const std::string& name, const Value& statistics) {
    std::vector<std::string>& row = rows.emplace_back(cells_of(statistics));
    row.insert(row.begin(), name);
    return statistics;
  };
  for (const auto* tensors : {&part.tensors, &part.optimizer().tensors}) {
    for (const Tensor& tensor : *tensors)
      add_row(tensor.key(), tensor.tied_to.empty() ? by_tensor[&tensor] : by_tensor[&tensor] = by_name[tensor.tied_to]);
  }
  totals = Value::dict({{"model", add_row("the model", model.to_value())}, {"slots", Value::dict()}});
  for (const auto& [slot, statistics] : slots)
    totals.get("slots").set(slot, add_row("every " + slot, statistics.to_value()));
  totals.set("other", checkpoint.attached.empty() ? other.to_value() : add_row("other state", other.to_value()));
  totals.set("all", add_row("all", all.to_value()));
  text = table(rows);
}

std::vector<std::string> ValueSummary::titles() { return {"MIN", "MAX", "MEAN", "NORM", "NAN", "INF", "ZEROS"}; }

std::vector<std::string> ValueSummary::cells_of(const Value& statistics) {
  std::vector<std::string> cells;
  for (const char* key : {"min", "max", "mean", "norm", "nan", "inf", "zeros"}) {
    const Value value = statistics.get(key);
    cells.push_back(value.is_none()      ? "-"
                    : value.is_integer() ? std::to_string(value.as_integer())
                                         : fmt::format("{:.6g}", value.as_number()));
  }
  return cells;
}

}  // namespace reshard::cli
