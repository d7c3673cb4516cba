/// `--like`: the values of one checkpoint in the arrangement of another, which the new job has saved.
#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard {

/// Gives `checkpoint` the order, groups, state tree and `native` of `like`. Throws if their tensors or groups differ,
/// and if anything cannot be carried over that `resets` does not name.
void arrange_like(Checkpoint& checkpoint, const Checkpoint& like, const std::vector<std::string>& resets,
                  Catalog& catalog);

}  // namespace reshard
