#include "plan/column_cuts.hpp"

#include <algorithm>
#include <map>

#include "plan/transfer.hpp"

namespace reshard {
namespace {

/// The descriptions of a set's files are in memory together.
constexpr size_t most_files_in_a_set = 64;
/// The first few pieces tell how a region is stored. A flat buffer may begin with a part of a row.
constexpr size_t telling_pieces = 4;

bool takes_columns(const Slice& slice) { return !slice.loops.empty() && slice.run_bytes < longest_shared_run_bytes; }

/// Those of the region's first pieces that are read in short runs.
std::vector<Transfer> column_transfers(const Region& region) {
  std::vector<Transfer> transfers;
  if (region.box.ndim() < 2) return transfers;
  const Dims strides = dense_strides(region.box.shape, item_bytes(region.tensor->dtype));
  const std::span<const Piece> pieces = region.tensor->pieces_near(region.box);
  for (const Piece& piece : pieces.first(std::min(pieces.size(), telling_pieces))) {
    std::optional<Transfer> transfer = transfer_from(piece, region.box, strides, 0, region.tensor->dtype);
    if (transfer && takes_columns(transfer->slice())) transfers.push_back(std::move(*transfer));
  }
  return transfers;
}

/// Fused parts lie side by side in the file. They share the source's rows if they come from one record.
int64_t spread_of(std::span<const Transfer> transfers) {
  std::map<RecordId, int64_t> by_record;
  for (const Transfer& transfer : transfers) {
    const Transfer::Loop rows = transfer.loops.front();
    if (std::abs(transfer.target_offset - transfers.front().target_offset) >= rows.target_stride) continue;
    int64_t& spread = by_record[transfer.record];
    spread = std::max(spread, divide_up(rows.source_stride, rows.target_stride));
  }
  int64_t sum = 0;
  for (const auto& [record, spread] : by_record) sum += spread;
  return std::max<int64_t>(sum, 1);
}

/// The ranges of a file that hold columns.
std::vector<Range> column_ranges(const FileContent& content) {
  std::vector<Range> ranges;
  for (const Extent& extent : content.extents_in({0, content.size()})) {
    const auto* region = std::get_if<const Region*>(&extent.content);
    if (region != nullptr && !column_transfers(**region).empty()) ranges.push_back(extent.range);
  }
  return ranges;
}

}  // namespace

ColumnCut column_cut_of(const FileContent& content) {
  ColumnCut cut;
  for (const Region& region : content.regions()) {
    const std::vector<Transfer> transfers = column_transfers(region);
    if (transfers.empty()) continue;
    // A thread keeps a band of such a matrix for its next block, which has to be of the same file.
    if (std::ranges::any_of(transfers, &Transfer::is_transposed)) return {};
    const Transfer& first = transfers.front();
    if (cut.spread == 0) cut = {first.record, first.source_offset, first.slice().loops.front().stride_bytes};
    cut.spread = std::max(cut.spread, spread_of(transfers));
  }
  return cut;
}

std::vector<std::optional<ColumnSet>> column_sets_of(std::span<const ColumnCut> cuts) {
  std::vector<size_t> files;
  for (size_t file = 0; file < cuts.size(); ++file) {
    if (cuts[file].spread != 0) files.push_back(file);
  }
  std::ranges::stable_sort(files, {},
                           [&](size_t file) { return std::pair(cuts[file].record, cuts[file].offset_bytes); });
  std::vector<std::optional<ColumnSet>> sets(cuts.size());
  for (std::span<const size_t> rest = files; !rest.empty();) {
    const ColumnCut& first = cuts[rest.front()];
    const auto starts_in_same_row = [&](size_t file) {
      return cuts[file].record == first.record && cuts[file].offset_bytes - first.offset_bytes < first.row_bytes;
    };
    size_t count = 1;
    while (count < std::min(rest.size(), most_files_in_a_set) && starts_in_same_row(rest[count])) ++count;
    const std::span<const size_t> members = rest.first(count);
    rest = rest.subspan(count);
    ColumnSet set{std::ranges::min(members), 0};
    for (const size_t file : members) set.spread = std::max(set.spread, cuts[file].spread);
    // A few files that take a small part of each row are better off reading just that.
    if (count == 1 || set.spread > 4 * std::ssize(members)) continue;
    for (const size_t file : members) sets[file] = set;
  }
  return sets;
}

std::vector<FileRange> blocks_side_by_side(const Layout& layout, const Partition& partition,
                                           std::span<const FileRange> ranges) {
  std::map<size_t, std::vector<FileRange>> by_file;
  for (const FileRange& range : ranges) {
    if (partition.files()[range.file].column_set) by_file[range.file].push_back(range);
  }
  // Offsets would not do, since one file may have tensors that the others lack.
  struct Placed {
    size_t set;
    double share_of_columns_before;
    FileRange block;
  };
  std::vector<Placed> placed;
  for (auto& [file, own] : by_file) {
    const std::vector<Range> columns = column_ranges(layout.files[file].describe());
    std::vector<int64_t> before{0};
    for (const Range range : columns) before.push_back(before.back() + range.size());
    const Blocks blocks(partition, std::move(own));
    for (size_t number = 0; number < blocks.count(); ++number) {
      const FileRange block = blocks[number];
      const auto next = std::ranges::upper_bound(columns, block.range.begin, {}, &Range::end);
      const int64_t inside = next == columns.end() ? 0 : next->within({0, block.range.begin}).size();
      const double share =
          static_cast<double>(before[next - columns.begin()] + inside) / static_cast<double>(before.back());
      placed.push_back({partition.files()[file].column_set.value().first_file, share, block});
    }
  }
  std::ranges::stable_sort(placed, {}, [](const Placed& one) {
    return std::tuple(one.set, one.share_of_columns_before, one.block.range.begin);
  });
  std::vector<FileRange> blocks;
  for (const Placed& one : placed) blocks.push_back(one.block);
  return blocks;
}

}  // namespace reshard
