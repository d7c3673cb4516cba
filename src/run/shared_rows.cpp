#include "run/shared_rows.hpp"

#include <algorithm>
#include <vector>

namespace reshard {

SharedRows::SharedRows(int64_t capacity_bytes, int64_t band_bytes, int64_t part_bytes)
    : capacity_bytes_(capacity_bytes), band_bytes_(band_bytes), part_bytes_(std::min(part_bytes, capacity_bytes)) {
  ring_.at_least(capacity_bytes);
}

void SharedRows::visit(RecordId record, Range range, const Load& load, const Use& use) {
  std::vector<Range> put_off;
  while (!range.empty()) {
    const auto [end, was_served] = serve(record, range, false, load, use);
    if (!was_served) put_off.push_back({range.begin, end});
    range.begin = end;
  }
  for (Range rest : put_off) {
    while (!rest.empty()) rest.begin = serve(record, rest, true, load, use).first;
  }
}

std::optional<int64_t> SharedRows::find_room(int64_t bytes) {
  for (; !parts_.empty(); parts_.pop_front()) {
    const Part& oldest = parts_.front();
    const int64_t end = parts_.back().place + parts_.back().range.size();
    const bool has_wrapped = end <= oldest.place;
    if (end + bytes <= (has_wrapped ? oldest.place : capacity_bytes_)) return end;
    if (!has_wrapped && bytes <= oldest.place) return 0;
    if (oldest.users != 0) return std::nullopt;
    if (oldest.is_ready) by_end_.erase({oldest.record, oldest.range.end});
  }
  return 0;
}

std::pair<int64_t, bool> SharedRows::serve(RecordId record, Range range, bool may_wait, const Load& load,
                                           const Use& use) {
  std::unique_lock lock(mutex_);
  Part* part = nullptr;
  for (;; changed_.wait(lock)) {
    const auto next = by_end_.upper_bound({record, range.begin});
    Part* known = next != by_end_.end() && next->second->record == record ? next->second : nullptr;
    if (known == nullptr || known->range.begin > range.begin) {
      const int64_t end = std::min({range.end, range.begin + part_bytes_, known ? known->range.begin : range.end});
      const std::optional<int64_t> place = find_room(end - range.begin);
      if (!place) continue;
      part = by_end_[{record, end}] = &parts_.emplace_back(Part{record, {range.begin, end}, *place});
      break;
    }
    if (known->is_ready) {
      ++(part = known)->users;
      break;
    }
    if (!may_wait) return {std::min(range.end, known->range.end), false};
  }
  const bool is_new = !part->is_ready;
  lock.unlock();

  const auto release = [this](Part* used) {
    const std::lock_guard relock(mutex_);
    if (!used->is_ready) by_end_.erase({used->record, used->range.end});
    --used->users;
    changed_.notify_all();
  };
  const std::unique_ptr<Part, decltype(release)> in_use(part, release);
  char* bytes = ring_.data() + part->place;
  if (is_new) {
    load(part->range, bytes);
    const std::lock_guard relock(mutex_);
    part->is_ready = true;
    changed_.notify_all();
  }
  const Range served = part->range.within(range);
  use(served, bytes + (served.begin - part->range.begin));
  return {served.end, true};
}

}  // namespace reshard
