#include "run/reading_log.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/checksums.hpp"

namespace reshard {
namespace {

/// Joins `next` to `last` if it follows it, or drops it if it adds nothing.
bool absorb(Reading& last, const Reading& next) {
  if (last.record != next.record) return false;
  if (next.range.empty() || next.range.within(last.range) == next.range) return true;
  if (last.range.empty()) {
    last = next;
    return true;
  }
  if (last.range.end != next.range.begin) return false;
  last.crc = crc32_share(last.crc, next.range.size()) ^ next.crc;
  last.range.end = next.range.end;
  return true;
}

}  // namespace

void ReadingLog::add(const Reading& reading) {
  if (!readings_.empty() && absorb(readings_.back(), reading)) return;
  readings_.push_back(reading);
  if (readings_.size() < compact_at_) return;
  compact();
  compact_at_ = std::max(compact_at_, 2 * readings_.size());
}

void ReadingLog::compact() {
  std::ranges::sort(readings_, {}, [](const Reading& r) { return std::tuple(r.record, r.range.begin, -r.range.end); });
  size_t kept = 0;
  for (const Reading& reading : readings_) {
    if (kept == 0 || !absorb(readings_[kept - 1], reading)) readings_[kept++] = reading;
  }
  readings_.resize(kept);
}

std::vector<Reading> ReadingLog::take() {
  compact();
  return std::exchange(readings_, {});
}

}  // namespace reshard
