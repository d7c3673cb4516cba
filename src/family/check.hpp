/// Says in words how a model's tensors contradict its config. transformers checks little: a tensor that it does not
/// find is initialised at random.
#pragma once

#include "family/base_model.hpp"
#include "family/transformers/fit.hpp"

namespace reshard::family {

/// Nothing for a model that the table does not describe: a newer one, or one whose own code builds other tensors.
[[nodiscard]] std::optional<Fit> known_fit(const Value& config, const std::vector<Tensor>& model);

struct Misfit {
  std::vector<std::string> faults;
  std::string remedy = "mend that with --rename, --exclude or --config";
};

/// Says in `notes` if it cannot check the model. `fit` is the model's `known_fit`, and `base` stands in for it.
[[nodiscard]] Misfit misfit_of(const Value& config, const std::vector<Tensor>& model, const std::optional<Fit>& fit,
                               const Outline& base, Notes& notes);

}  // namespace reshard::family
