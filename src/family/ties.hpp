/// The weights that a model has under several names.
#pragma once

#include "family/base_model.hpp"
#include "family/transformers/fit.hpp"
#include "model/checkpoint.hpp"

namespace reshard::family {

/// Those of the table, or for a model that it lacks, the usual ones.
[[nodiscard]] std::vector<Tie> ties_of(const Value& config, const std::vector<Tensor>& model);
/// The names under which most models have their input embedding, beside its own.
[[nodiscard]] std::vector<Tie> usual_ties(const Value& config, const std::vector<Tensor>& model);

/// The names that the base model's folder lacks, beside an embedding that it has.
[[nodiscard]] std::vector<Tie> ties_by_base(const Outline& base, const Value& config, const std::vector<Tensor>& model);

/// Gives the model each name of a tie that it lacks, as an implied tensor.
void restore_ties(std::vector<Tensor>& model, const std::vector<Tie>& ties);

/// Whether these are the names of an embedding and an output layer, in either order, which many families tie.
[[nodiscard]] bool may_be_tied(const std::string& a, const std::string& b);
/// Whether it could be one of such a pair.
[[nodiscard]] bool may_be_in_tie(const std::string& name);

}  // namespace reshard::family
