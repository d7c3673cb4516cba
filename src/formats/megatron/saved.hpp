/// What the readers of the layouts share.
#pragma once

#include "formats/megatron/groups.hpp"
#include "pytorch/tensor_tree.hpp"
#include "source/read_options.hpp"

namespace reshard::megatron {

/// A checkpoint as its files have it: the masters are a slot, and a tied output is a copy or absent.
struct Saved {
  /// Takes the `args` and the trainer's state from the dict that all ranks have in common. `other_args` stand in if it
  /// has none.
  Saved(const TensorTree& tree, const Value& common, std::string_view layout, const Value& other_args);

  /// Takes the groups and the loss scale of one optimizer. Returns the positions of its groups.
  std::vector<size_t> take_groups(const TensorTree& tree, const Value& optimizer, const Catalog& catalog);
  /// Runs a step that only the optimizer needs. If just the model is wanted, a refusal there costs the masters and
  /// nothing else, and the result is false.
  bool read_for_optimizer(const ReadOptions& options, const std::function<void()>& step);
  /// For an optimizer that is sound, but of a kind that cannot be read.
  void leave_out_optimizer(std::string why);
  [[nodiscard]] Checkpoint finish(Source& source, const ReadOptions& options);

  Checkpoint checkpoint;
  Args args;
  SavedGroups groups;
};

/// Steps are read as numbers, so no tensor of the checkpoint points to them.
void set_steps_aside(const TensorTree& tree, const Value& optimizer, Catalog& catalog);

/// The state dicts of the dense optimizer and, if there is one, of the experts'.
[[nodiscard]] std::vector<Value> chained(const Value& optimizer);

[[nodiscard]] Saved read_legacy(Source& source, const std::string& folder, const ReadOptions& options);
[[nodiscard]] Saved read_dist(Source& source, const std::string& folder, const Value& other_args,
                              const ReadOptions& options);
/// Nothing if the folder's tree is not that of `fsdp_dtensor`.
[[nodiscard]] std::optional<Saved> read_fsdp(Source& source, const std::string& folder, const Value& other_args,
                                             const ReadOptions& options);

}  // namespace reshard::megatron
