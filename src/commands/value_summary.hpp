/// What `inspect --stats` finds in a checkpoint.
#pragma once

#include "commands/console.hpp"
#include "pipeline/workspace.hpp"

namespace reshard::cli {

struct ValueSummary {
  /// Collective. It reads every tensor, and points into the checkpoint.
  ValueSummary(Workspace& workspace, const Checkpoint& checkpoint);

  /// The titles and cells of one set of statistics in a table.
  [[nodiscard]] static std::vector<std::string> titles();
  [[nodiscard]] static std::vector<std::string> cells_of(const Value& statistics);

  std::map<const Tensor*, Value> by_tensor;  ///< For the model and its optimizer. None for a type without statistics.
  /// `model`, `slots` by their names, `other` for the tensors of all further state, and `all`.
  Value totals;
  Lines text;
};

}  // namespace reshard::cli
