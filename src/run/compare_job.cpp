#include "run/compare_job.hpp"

#include <algorithm>
#include <cstring>

#include "plan/partition.hpp"

namespace reshard {
namespace {

constexpr int64_t half_block = block_bytes / 2;
constexpr int64_t largest_item_bytes = 16;

}  // namespace

CompareJob::CompareJob(std::vector<RegionPair> pairs, Group& group)
    : pairs_(std::move(pairs)), group_(group), starts_{0} {
  for (const RegionPair& pair : pairs_) {
    ensure(pair.a.box.shape == pair.b.box.shape && pair.a.tensor->dtype == pair.b.tensor->dtype, "like regions");
    starts_.push_back(checked_add(starts_.back(), round_up(pair.a.size_bytes(), largest_item_bytes)));
  }
  share_ = chunk_of(divide_up(starts_.back(), half_block), group.size(), group.rank());
}

Range CompareJob::range_of(size_t task) const {
  const int64_t begin = (share_.begin + static_cast<int64_t>(task)) * half_block;
  return {begin, std::min(begin + half_block, starts_.back())};
}

std::vector<CompareJob::Part> CompareJob::parts_of(Range range) const {
  std::vector<Part> parts;
  auto pair = static_cast<size_t>(std::ranges::upper_bound(starts_, range.begin) - starts_.begin() - 1);
  for (; pair < pairs_.size() && starts_[pair] < range.end; ++pair) {
    const int64_t start = starts_[pair];
    const Range bytes = range.within({start, start + pairs_[pair].a.size_bytes()});
    const int64_t item = item_bytes(pairs_[pair].a.tensor->dtype);
    if (!bytes.empty())
      parts.push_back({pair, {(bytes.begin - start) / item, (bytes.end - start) / item}, bytes.begin - range.begin});
  }
  return parts;
}

Task CompareJob::expand(size_t task) {
  const Range range = range_of(task);
  const std::vector<Part> parts = parts_of(range);
  Task expanded{2 * range.size()};
  for (const Part& part : parts) add_transfers(pairs_[part.pair].a, part.elements, part.offset, expanded.transfers);
  for (const Part& part : parts) {
    add_transfers(pairs_[part.pair].b, part.elements, range.size() + part.offset, expanded.transfers);
  }
  return expanded;
}

void CompareJob::finish(size_t task, std::span<char> bytes, std::vector<KnownCrc> /*known*/) {
  const Range range = range_of(task);
  for (const Part& part : parts_of(range)) {
    const int64_t item = item_bytes(pairs_[part.pair].a.tensor->dtype);
    const char* a = bytes.data() + part.offset;
    const char* b = a + range.size();
    if (std::memcmp(a, b, part.elements.size() * item) == 0) continue;
    Mismatch mismatch{part.pair};
    for (int64_t i = 0; i < part.elements.size(); ++i) {
      if (std::memcmp(a + i * item, b + i * item, item) != 0 && mismatch.elements++ == 0)
        mismatch.first = part.elements.begin + i;
    }
    add(mismatch);
  }
}

void CompareJob::add(const Mismatch& mismatch) {
  const std::lock_guard lock(mutex_);
  const auto [slot, is_new] = found_.emplace(mismatch.pair, mismatch);
  if (is_new) return;
  slot->second.elements += mismatch.elements;
  slot->second.first = std::min(slot->second.first, mismatch.first);
}

std::vector<Mismatch> CompareJob::mismatches() {
  const auto take_all = [&] {
    std::vector<Mismatch> all;
    for (const auto& entry : std::exchange(found_, {})) all.push_back(entry.second);
    return all;
  };
  for (const auto& of_rank : gather(group_, take_all())) {
    for (const Mismatch& mismatch : of_rank) add(mismatch);
  }
  return take_all();
}

}  // namespace reshard
