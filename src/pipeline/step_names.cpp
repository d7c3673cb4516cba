#include "pipeline/step_names.hpp"

#include <cctype>

#include "base/text.hpp"
#include "pytorch/rank_files.hpp"

namespace reshard {

std::optional<int64_t> step_in_name(const std::string& name) {
  if (const auto bare = parse_count(name)) return bare;
  for (const char* word :
       {"step", "steps", "ba", "iteration", "iter", "it", "checkpoint", "ckpt", "chkpt", "ep", "epoch"}) {
    const std::optional<Range> digits = number_after(name, word);
    // Trainer's shards are `checkpoint-0-of-8`, or similar.
    if (digits && name.compare(digits->end, 4, "-of-") != 0)
      return parse_count(name.substr(digits->begin, digits->size()));
  }
  return std::nullopt;
}

std::string with_rank_placeholder(const std::string& name) {
  const std::optional<Range> digits = number_after(name, "rank");
  return digits ? name.substr(0, digits->begin) + "{rank}" + name.substr(digits->end) : name;
}

}  // namespace reshard
