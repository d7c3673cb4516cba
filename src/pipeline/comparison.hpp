/// Compares all of two checkpoints that can be compared without reading their bulk data.
#pragma once

#include <deque>

#include "model/checkpoint.hpp"
#include "run/tally.hpp"

namespace reshard {

struct Finding {
  /// "checksum", "replica", "missing", "extra", "type", "values", "state", "non-finite" or "fit".
  std::string_view kind;
  std::string subject;  ///< A tensor, a file or a part of the state.
  std::string text;
};

struct Comparison {
  std::vector<Finding> findings;
  std::vector<RegionPair> pairs;  ///< What is left to compare.
  /// The same for side files and for the state of single processes, whose differences are only noted.
  std::vector<RegionPair> noted_pairs;
  std::vector<std::string> noted;  ///< Those that are known to differ already.
  int64_t tensors = 0;             ///< How many both have.
  Notes notes;
  std::deque<Tensor> kept;  ///< Those that some pairs point to.
};

/// Tensors must agree in name, dtype and shape, but a step count only in value, since frameworks keep it in different
/// types. Group options and other state are compared under the keys that both have.
[[nodiscard]] Comparison compare_descriptions(const Checkpoint& a, const Checkpoint& b, const Catalog& catalog,
                                              bool allows_other_floats);

}  // namespace reshard
