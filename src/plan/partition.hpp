/// Divides the output among the ranks.
#pragma once

#include <span>
#include <vector>

#include "model/layout.hpp"

namespace reshard {

/// Small enough that a block is still in the processor's cache when it is written.
inline constexpr int64_t disk_block_bytes = mib;
/// Large enough to be worth a request to a bucket.
inline constexpr int64_t bucket_block_bytes = 8 * mib;

/// The size of an object's parts, each of which is one block. It depends on the object's size alone.
[[nodiscard]] int64_t part_bytes_for(int64_t file_bytes);

struct FileToWrite {
  int64_t size = 0;
  int64_t block_bytes = disk_block_bytes;
  size_t team = 0;                      ///< Which ranks may write it.
  bool is_sequential = false;           ///< One rank writes it, from front to back.
  std::optional<ColumnSet> column_set;  ///< Not for a sequential file. The files of a set have one team.
};

/// A range of a file: a run of whole blocks, or one block.
struct FileRange {
  size_t file = 0;
  Range range;
};

/// Cuts files into blocks, and gives each rank of a team a contiguous run of the team's files, with an equal share of
/// their bytes to within a block. The files of a column set count as one, of which a rank takes the same part of each.
/// It stores nothing per block.
class Partition {
 public:
  using Team = std::vector<int>;
  struct Share {
    size_t file;
    int rank;
    Range range;
  };

  Partition(std::vector<FileToWrite> files, const std::vector<Team>& teams);

  [[nodiscard]] const std::vector<FileToWrite>& files() const { return files_; }
  [[nodiscard]] int64_t largest_block_bytes() const;
  /// The most bytes of the source that lie across one block of a column set, or 0 without such sets.
  [[nodiscard]] int64_t widest_band_bytes() const;
  /// From front to back. An empty file has none.
  [[nodiscard]] std::span<const Share> shares_of_file(size_t file) const;
  [[nodiscard]] std::vector<FileRange> shares_of_rank(int rank) const;

 private:
  void divide(const std::vector<size_t>& files, const Team& team);

  std::vector<FileToWrite> files_;
  std::vector<Share> shares_;
};

/// Numbers the blocks of some ranges of a partition's files.
class Blocks {
 public:
  Blocks(const Partition& partition, std::vector<FileRange> ranges);

  [[nodiscard]] size_t count() const { return static_cast<size_t>(before_.back()); }
  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] FileRange operator[](size_t number) const;

 private:
  const Partition* partition_;
  std::vector<FileRange> ranges_;
  std::vector<int64_t> before_{0};
  int64_t bytes_ = 0;
};

}  // namespace reshard
