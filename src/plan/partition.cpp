#include "plan/partition.hpp"

#include <algorithm>

namespace reshard {
namespace {

/// The last position in the sorted `starts` whose value is at most `value`.
int64_t last_at_most(const std::vector<int64_t>& starts, int64_t value) {
  return std::ranges::upper_bound(starts, value) - starts.begin() - 1;
}

}  // namespace

Partition::Partition(std::vector<int64_t> file_sizes, int ranks)
    : sizes_(std::move(file_sizes)), bytes_before_{0}, blocks_before_{0} {
  for (const int64_t size : sizes_) {
    bytes_before_.push_back(checked_add(bytes_before_.back(), size));
    blocks_before_.push_back(blocks_before_.back() + divide_up(size, block_bytes));
  }
  for (int rank = 0; rank <= ranks; ++rank) {
    const int64_t position = total_bytes() / ranks * rank + total_bytes() % ranks * rank / ranks;
    const int64_t file = last_at_most(bytes_before_, position);
    shares_.push_back(blocks_before_[file] + divide_up(position - bytes_before_[file], block_bytes));
  }
}

Block Partition::block(int64_t number) const {
  const auto file = static_cast<size_t>(last_at_most(blocks_before_, number));
  const int64_t begin = (number - blocks_before_[file]) * block_bytes;
  return {file, {begin, std::min(begin + block_bytes, sizes_.at(file))}};
}

int64_t Partition::position_of(int64_t number) const {
  const int64_t file = last_at_most(blocks_before_, number);
  return bytes_before_[file] + (number - blocks_before_[file]) * block_bytes;
}

int64_t Partition::bytes_of_rank(int rank) const { return position_of(shares_[rank + 1]) - position_of(shares_[rank]); }

Range Partition::ranks_of_file(size_t file) const {
  const Range blocks = blocks_of_file(file);
  if (blocks.empty()) return {};
  return {last_at_most(shares_, blocks.begin), last_at_most(shares_, blocks.end - 1) + 1};
}

}  // namespace reshard
