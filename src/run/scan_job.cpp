#include "run/scan_job.hpp"

#include <algorithm>

namespace reshard {
namespace {

constexpr int64_t largest_item_bytes = 16;

bool has_two(const RegionPair& pair) { return pair.b.tensor != nullptr; }

}  // namespace

ScanJob::ScanJob(std::span<const RegionPair> pairs, int64_t block_bytes, int rank, int ranks,
                 std::function<void(const ScanChunk&)> look)
    : pairs_(pairs),
      look_(std::move(look)),
      sides_(std::ranges::any_of(pairs, has_two) ? 2 : 1),
      side_bytes_(block_bytes / sides_) {
  for (const RegionPair& pair : pairs_) {
    ensure(!has_two(pair) || (pair.a.box.shape == pair.b.box.shape && pair.a.tensor->dtype == pair.b.tensor->dtype),
           "like regions");
    const int64_t size = round_up(pair.a.size_bytes(), largest_item_bytes);
    if (size > scan_chunk_bytes - end_ % scan_chunk_bytes) end_ = round_up(end_, scan_chunk_bytes);
    starts_.push_back(std::exchange(end_, checked_add(end_, size)));
  }
  share_ = chunk_of(divide_up(end_, side_bytes_), ranks, rank);
}

int64_t ScanJob::bytes() const {
  return sides_ * Range{share_.begin * side_bytes_, share_.end * side_bytes_}.within({0, end_}).size();
}

Range ScanJob::range_of(size_t task) const {
  const int64_t begin = (share_.begin + static_cast<int64_t>(task)) * side_bytes_;
  return {begin, std::min(begin + side_bytes_, end_)};
}

std::vector<ScanJob::Part> ScanJob::parts_of(Range range) const {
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

Task ScanJob::expand(size_t task) {
  const Range range = range_of(task);
  const std::vector<Part> parts = parts_of(range);
  Task expanded{sides_ * range.size()};
  for (const Part& part : parts) add_transfers(pairs_[part.pair].a, part.elements, part.offset, expanded.transfers);
  for (const Part& part : parts) {
    if (has_two(pairs_[part.pair]))
      add_transfers(pairs_[part.pair].b, part.elements, range.size() + part.offset, expanded.transfers);
  }
  return expanded;
}

void ScanJob::finish(size_t task, std::span<char> bytes, BlockChecksums /*learnt*/) {
  const Range range = range_of(task);
  for (const Part& part : parts_of(range)) {
    const int64_t item = item_bytes(pairs_[part.pair].a.tensor->dtype);
    for (int64_t first = part.elements.begin; first < part.elements.end; first += scan_chunk_bytes / item) {
      const Range elements = part.elements.within({first, first + scan_chunk_bytes / item});
      const std::string_view a(bytes.data() + part.offset + (first - part.elements.begin) * item,
                               elements.size() * item);
      look_({part.pair, elements, a,
             has_two(pairs_[part.pair]) ? std::string_view(a.data() + range.size(), a.size()) : std::string_view()});
    }
  }
}

}  // namespace reshard
