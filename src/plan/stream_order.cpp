#include "plan/stream_order.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "plan/transfer.hpp"

namespace reshard {
namespace {

/// A thread keeps a decoder of up to 2.6 MiB for each.
constexpr int64_t most_open_streams = 64;
/// Decoding this much in vain takes about a quarter of a second, which is not worth a scratch file.
constexpr double harmless_bytes = 256 * mib;

/// One cursor's way through a record.
struct Passes {
  int64_t position = 0;
  double decoded_bytes = 0;

  /// Each block of a transposed region needs all its rows.
  void add(const Transfer& transfer, int64_t region_bytes) {
    const int64_t end = transfer.source_offset + transfer.slice().span_bytes();
    const int64_t count = transfer.is_transposed() ? divide_up(region_bytes, disk_block_bytes) : 1;
    decoded_bytes += static_cast<double>(count) * static_cast<double>(end);
    if (position <= transfer.source_offset) decoded_bytes -= static_cast<double>(position);
    position = end;
  }
};

}  // namespace

std::vector<RecordId> tangled_streams(std::span<const Region> regions, const Catalog& catalog) {
  std::map<RecordId, Passes> passes;
  for (const Region& region : regions) {
    const Dims strides = dense_strides(region.box.shape, item_bytes(region.tensor->dtype));
    for (const Piece& piece : region.tensor->pieces_near(region.box)) {
      if (!is_made(catalog.records[piece.record].file)) continue;
      if (const std::optional<Transfer> transfer = transfer_from(piece, region.box, strides, 0, region.tensor->dtype))
        passes[piece.record].add(*transfer, region.size_bytes());
    }
  }
  std::set<RecordId> tangled;
  std::set<RecordId> repeated;
  double all_bytes = 0;
  double wasted_bytes = 0;
  for (const auto& [record, way] : passes) {
    const auto streams = catalog.streams_of(record);
    if (streams.empty()) continue;
    const auto length = static_cast<double>(catalog.records[record].length);
    all_bytes += length;
    wasted_bytes += std::max(way.decoded_bytes - length, 0.0);
    for (const RecordId stream : streams) {
      const Maker& maker = catalog.maker_of(catalog.records[stream].file);
      if (way.decoded_bytes > 2 * length) repeated.insert(stream);
      if (maker.read_side_by_side() > most_open_streams && maker.read_side_by_side() * maker.cursor_bytes() > 64 * mib)
        tangled.insert(stream);
    }
  }
  if (wasted_bytes > std::max(all_bytes, harmless_bytes)) tangled.merge(repeated);
  return {tangled.begin(), tangled.end()};
}

std::vector<bool> blocks_inside_streams(const Layout& layout, const Blocks& blocks, const Catalog& catalog) {
  std::vector<bool> are_inside(catalog.has_streams() ? blocks.count() : 0);
  FileContent content;
  for (size_t number = 0; number < are_inside.size(); ++number) {
    const auto [file, range] = blocks[number];
    if (number == 0 || blocks[number - 1].file != file) {
      content = layout.files[file].describe();
      continue;
    }
    std::map<RecordId, int64_t> starts;
    for (const Transfer& transfer : transfers_for(content, range)) {
      if (!catalog.streams_of(transfer.record).empty()) starts.try_emplace(transfer.record, transfer.source_offset);
    }
    int64_t skipped_bytes = 0;
    for (const auto& start : starts) skipped_bytes += start.second;
    // The block before has reached that far into the next row of chunks, so chains end where such rows do.
    are_inside[number] = skipped_bytes > 2 * blocks[number - 1].range.size();
  }
  return are_inside;
}

}  // namespace reshard
