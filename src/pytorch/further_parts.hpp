/// The models and optimizers that a trainer saves beside its main ones, such as an average of the weights or Muon
/// beside Adam. Formats have a place for one of each, and keep the others in the checkpoint's `state`.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

/// Makes parts of them, so that every pass works on them. An optimizer is taken only if its parameters can be told,
/// and by a guess only if there are `guesses` to note that in.
void take_further_parts(Checkpoint& checkpoint, Catalog& catalog, Notes* guesses = nullptr);

/// Stores those that have changed in `state` again, and returns their places. They stay parts.
std::vector<std::string> fold_into_state(Checkpoint& checkpoint, const Catalog& catalog);

/// The optimizers in `state` that are no part's.
[[nodiscard]] std::vector<std::vector<Value>> places_of_other_optimizers(const Checkpoint& checkpoint);

}  // namespace reshard
