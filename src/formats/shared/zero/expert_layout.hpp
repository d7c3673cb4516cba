/// Which experts each rank of a new job has, and which part of their optimizer state.
///
/// An optimizer group of experts has a *degree*, its expert-parallel size. A rank numbers its own experts from 0, and
/// shares their flat tensor with the ranks that have the same ones.
#pragma once

#include "formats/format.hpp"

namespace reshard::zero {

/// `<layer><number><rest>`
struct ExpertKey {
  std::string layer;
  int64_t number;
  std::string rest;

  [[nodiscard]] static std::optional<ExpertKey> of(const std::string& key);
  [[nodiscard]] std::string with_number(int64_t other) const { return layer + std::to_string(other) + rest; }
};

/// Whether neighbouring ranks have the same experts.
[[nodiscard]] bool has_data_first(const Value& native);

/// The model's experts by layer, in the order of `native`, and then by number.
using ExpertTensors = std::vector<std::vector<std::vector<const Tensor*>>>;
[[nodiscard]] ExpertTensors expert_tensors(const Checkpoint& checkpoint, const Value& native);

/// The `native` of the job that `target` describes. Throws if it cannot be told.
[[nodiscard]] Value with_new_degree(const Value& native, const Checkpoint& checkpoint, const Target& target);

/// Where a rank stands among those of one group.
struct ExpertPlace {
  int64_t set;       ///< Which of the `degree` sets of experts it has.
  int64_t position;  ///< Among the ranks that have that set.

  ExpertPlace(const Value& native, int64_t degree, int64_t world, int64_t rank);
};

/// The names in the model of a group's keys, for a rank that has that set of experts.
[[nodiscard]] std::vector<std::string> names_in_set(const std::vector<std::string>& keys, const Value& native,
                                                    int64_t degree, int64_t set);

}  // namespace reshard::zero
