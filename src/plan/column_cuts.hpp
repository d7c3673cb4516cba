/// Files that take different columns of the same matrices, as the ranks of a tensor-parallel job do. Written one after
/// the other, each would pass over all the rows. So their blocks are written side by side, and share what is read.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/layout.hpp"
#include "plan/partition.hpp"

namespace reshard {

/// A longer run of bytes is worth a read of its own.
inline constexpr int64_t longest_shared_run_bytes = 256 * kib;

/// How a file takes columns: where its first such matrix starts, and how thinly it takes them at most.
struct ColumnCut {
  RecordId record = 0;
  int64_t offset_bytes = 0;
  int64_t row_bytes = 0;
  int64_t spread = 0;  ///< Zero if the file gains nothing from others. Otherwise as in `ColumnSet`.

  auto fields() { return std::tie(record, offset_bytes, row_bytes, spread); }
};

[[nodiscard]] ColumnCut column_cut_of(const FileContent& content);

/// For each file, its set, if it has one.
[[nodiscard]] std::vector<std::optional<ColumnSet>> column_sets_of(std::span<const ColumnCut> cuts);

/// The blocks of those `ranges` whose files are in sets, in the order in which they pass over the source.
[[nodiscard]] std::vector<FileRange> blocks_side_by_side(const Layout& layout, const Partition& partition,
                                                         std::span<const FileRange> ranges);

}  // namespace reshard
