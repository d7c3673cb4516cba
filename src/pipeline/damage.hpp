/// Puts a failed checksum into words.
#pragma once

#include "model/checkpoint.hpp"
#include "run/executor.hpp"

namespace reshard {

/// One error for each record, naming its file and the tensors that lie in it.
[[nodiscard]] std::vector<Error> explain_damage(const std::vector<BadRecord>& bad, const Inputs& inputs,
                                                std::initializer_list<const Checkpoint*> checkpoints);

}  // namespace reshard
