#include "pytorch/dropped.hpp"

#include "base/text.hpp"

namespace reshard {
namespace {

std::string list_keys(const Value& dict) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : dict.entries()) keys.push_back(key.is_text() ? key.as_text() : describe(key));
  return list_some(keys, 6);
}

std::string shards_in(Range range) {
  return range.size() == 1 ? fmt::format("shard {}", range.begin)
                           : fmt::format("shards {} to {}", range.begin, range.end - 1);
}

}  // namespace

void note_dropped_entries(Notes& notes, std::string_view what, const Value& dict) {
  if (!dict.empty()) notes.dropped("the output has no place for {}: {}", what, list_keys(dict));
}

void note_shard_state(Notes& notes, const Checkpoint& checkpoint, int shards) {
  if (checkpoint.shard_state.empty()) return;
  const Value& first = checkpoint.shard_state.front();
  note_shard_state(notes, first.empty() ? "the state" : list_keys(first), std::ssize(checkpoint.shard_state), shards);
}

void note_shard_state(Notes& notes, std::string_view what, int64_t had_shards, int shards) {
  if (shards < had_shards)
    notes.dropped("{} of {}, which the output does not have", what, shards_in({shards, had_shards}));
  if (shards > had_shards)
    notes.remark("the output lacks {} for {}, since one shard's state is never copied to another", what,
                 shards_in({had_shards, shards}));
}

}  // namespace reshard
