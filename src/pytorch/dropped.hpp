/// Notes about state that a layout has no place for.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

/// Names the keys of `dict`, if it has any.
void note_dropped_entries(Notes& notes, std::string_view what, const Value& dict);

/// The rule for state of single shards, such as RNG: a shard that still exists keeps its own, and none is ever cloned.
/// Says what that leaves out at a new size.
void note_shard_state(Notes& notes, const Checkpoint& checkpoint, int shards);
void note_shard_state(Notes& notes, std::string_view what, int64_t had_shards, int shards);

}  // namespace reshard
