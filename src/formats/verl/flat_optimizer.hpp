/// The optimizer of FSDP1, as `optimizer.state_dict()` has it on each rank.
///
/// Each wrapped module, or *unit*, lays its parameters end to end, and each rank has an equal slice of that. A position
/// in the optimizer is a unit. With `use_orig_params` it is a parameter, and the parameters are aligned. The files
/// record no units, so these follow from the names, and the lengths of the slices must bear them out. The account has
///
///     units        the names of the parameters of each
///     groups       how many positions each group has
///     order        with `use_orig_params`, the name of each position
///     alignments   likewise, those that explain the slices
#pragma once

#include "formats/format.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::verl {

/// `parameters` are the model's, in order, and a tied one once. `group` ranks share one copy. Returns the account.
[[nodiscard]] Value read_flat_optimizer(Source& source, const SourceFiles& files,
                                        const std::vector<const Tensor*>& parameters, int64_t group, Checkpoint& role);

/// Describes the file of each rank of a group. It points into the role.
[[nodiscard]] std::function<FileContent(int)> flat_optimizer_files(const Checkpoint& role, const Value& account,
                                                                   int group, const Catalog& catalog);

}  // namespace reshard::verl
