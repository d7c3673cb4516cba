/// Side files that hold a part of the trainer's state, as Lightning's `meta.pt` does. They travel as they are, unless
/// the output has that state in another place.
#pragma once

#include "model/layout.hpp"
#include "pipeline/open.hpp"

namespace reshard {

/// Moves their entries into the checkpoint's `state`, unless `other` has the same file. Returns a dict from the name of
/// each to its keys.
Value unpack_state_trees(Checkpoint& checkpoint, Source& source, const Checkpoint& other);

/// Writes the files that `unpack_state_trees` has returned, from the checkpoint's `state`.
void add_state_trees(Layout& layout, const Value& keys_by_file, const Checkpoint& checkpoint, const Catalog& catalog);

}  // namespace reshard
