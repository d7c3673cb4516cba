/// Divides the output among the ranks.
#pragma once

#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

/// Small enough that a block is still in the processor's cache when it is written.
inline constexpr int64_t block_bytes = mib;

/// A range of an output file that one rank fills and writes.
struct Block {
  size_t file = 0;
  Range range;
};

/// Cuts files into blocks on a grid that depends on their sizes alone, and numbers the blocks through all the files.
/// Each rank gets a contiguous run with an equal share of the bytes, to within a block. It stores nothing per block.
class Partition {
 public:
  Partition(std::vector<int64_t> file_sizes, int ranks);

  [[nodiscard]] const std::vector<int64_t>& file_sizes() const { return sizes_; }
  [[nodiscard]] int64_t total_bytes() const { return bytes_before_.back(); }
  [[nodiscard]] Block block(int64_t number) const;

  [[nodiscard]] Range blocks_of_rank(int rank) const { return {shares_[rank], shares_[rank + 1]}; }
  [[nodiscard]] Range blocks_of_file(size_t file) const { return {blocks_before_[file], blocks_before_[file + 1]}; }
  [[nodiscard]] int64_t bytes_of_rank(int rank) const;
  /// A range that includes every rank with a block of the file.
  [[nodiscard]] Range ranks_of_file(size_t file) const;

 private:
  [[nodiscard]] int64_t position_of(int64_t number) const;

  std::vector<int64_t> sizes_;
  std::vector<int64_t> bytes_before_;
  std::vector<int64_t> blocks_before_;
  std::vector<int64_t> shares_;
};

}  // namespace reshard
