/// Choosing and casting tensors. This rewrites the description, and moves no data.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

struct Selection {
  /// The model comes with the files that describe it, and the optimizer alone.
  Parts parts = Parts::all;
  /// For the model's floating tensors of 16 bits or more. Optimizer state is never cast.
  std::optional<DType> dtype;
  /// Globs for the source's names. With no `include`, all are included.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> rename;  ///< `Renaming`s, applied in turn to the names that remain.
};

/// Names and the cast apply to every part. Throws if the checkpoint lacks what is asked for, or if a pattern matches
/// nothing.
void select(const Selection& selection, Checkpoint& checkpoint);

/// What differs from the defaults, under the names of the command's options.
[[nodiscard]] Value to_value(const Selection& selection);

/// For an export: master weights become what the job computed with. The note ends in `other_way`.
void cast_to_training_dtype(Checkpoint& checkpoint, std::string_view other_way);

}  // namespace reshard
