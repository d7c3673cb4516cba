/// A rule's `split`, from a whole tensor to its slices. Optimizer state with a value for each element goes as its
/// parameter does.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard {

/// One rank's slice of a tensor. Nothing if the rank has none.
[[nodiscard]] std::optional<Tensor> slice_for_rank(const Tensor& tensor, const Rule& rule, const Rules& rules, int rank,
                                                   int degree);

/// Throws a usage error unless `divides(degree)`. It names `what` is divided, and the degrees up to `most` that would
/// do.
void require_degree(std::string_view option, int64_t degree, int64_t most, std::string_view what,
                    const std::function<bool(int64_t)>& divides);

/// Rules do not fit optimizer state that is neither a scalar nor of its parameter's shape, or whose parameter is not
/// known.
[[nodiscard]] std::optional<std::string> why_rules_do_not_fit(const Checkpoint& checkpoint, const Part& part);
/// Throws that.
void check_state_follows_parameters(const Checkpoint& checkpoint, const Part& part);

}  // namespace reshard
