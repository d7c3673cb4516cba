/// `state.pt`, which lies beside consolidated tensors and holds all that their files cannot. docs/manifest.md specifies
/// it.
#pragma once

#include <optional>
#include <string_view>

#include "model/layout.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {

inline constexpr std::string_view state_file_name = "state.pt";

/// What the main files have left out of the model's and the optimizer's state dicts. Tensors are the attached ones.
struct LeftOut {
  Value model_extras = Value::dict();
  std::vector<Value> groups;  ///< For each group a dict of options, with `params` if the main file has no groups.
  Value slots = Value::dict();
  Value optimizer_keys = Value::dict();
};

/// For main files that hold nothing but tensors.
[[nodiscard]] LeftOut all_but_tensors(const Checkpoint& checkpoint, const Catalog& catalog);

/// Nothing if there is nothing to keep.
[[nodiscard]] std::optional<OutputFile> lay_out_state_file(const Checkpoint& checkpoint, const Catalog& catalog,
                                                           const LeftOut& left_out);

/// Completes a checkpoint whose main files have been read, if the source has a `state.pt` of ours.
void read_state_file(Source& source, Checkpoint& checkpoint);

}  // namespace reshard
