#include "plan/transfer.hpp"

#include <algorithm>

namespace reshard {
namespace {

void fuse_loops(Transfer& transfer) {
  auto& loops = transfer.loops;
  if (loops.size() > 1) {
    std::ranges::sort(loops, std::greater(),
                      [](const Transfer::Loop& loop) { return std::pair(loop.source_stride, loop.target_stride); });
  }
  for (size_t i = loops.size(); i-- > 1;) {
    const Transfer::Loop inner = loops[i];
    Transfer::Loop& outer = loops[i - 1];
    if (outer.source_stride == inner.count * inner.source_stride &&
        outer.target_stride == inner.count * inner.target_stride) {
      outer = {outer.count * inner.count, inner.source_stride, inner.target_stride};
      loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  if (loops.empty()) loops.push_back({1, item_bytes(transfer.stored), item_bytes(transfer.wanted)});
}

bool is_one_run(const Transfer& transfer) {
  return transfer.loops.size() == 1 && transfer.loops[0].source_stride == item_bytes(transfer.stored) &&
         transfer.loops[0].target_stride == item_bytes(transfer.wanted);
}

/// Joins `next` to `last` if it carries on where that ends, as the boxes of one flat range do.
bool try_to_extend(Transfer& last, const Transfer& next) {
  const int64_t count = last.loops[0].count;
  const bool follows = last.record == next.record && last.stored == next.stored && last.wanted == next.wanted &&
                       last.signs == next.signs && is_one_run(last) && is_one_run(next) &&
                       next.source_offset == last.source_offset + count * item_bytes(last.stored) &&
                       next.target_offset == last.target_offset + count * item_bytes(last.wanted);
  if (follows) last.loops[0].count += next.loops[0].count;
  return follows;
}

}  // namespace

int64_t Slice::packed_bytes() const {
  int64_t bytes = run_bytes;
  for (const Loop& loop : loops) bytes *= loop.count;
  return bytes;
}

int64_t Slice::span_bytes() const {
  int64_t bytes = run_bytes;
  for (const Loop& loop : loops) bytes += (loop.count - 1) * loop.stride_bytes;
  return bytes;
}

Slice Transfer::slice() const {
  Slice slice{record, source_offset, item_bytes(stored)};
  size_t outer = loops.size();
  for (; outer > 0 && loops[outer - 1].source_stride == slice.run_bytes; --outer)
    slice.run_bytes *= loops[outer - 1].count;
  for (size_t i = 0; i < outer; ++i) slice.loops.push_back({loops[i].count, loops[i].source_stride});
  return slice;
}

int64_t Transfer::count() const {
  int64_t elements = 1;
  for (const Loop& loop : loops) elements *= loop.count;
  return elements;
}

bool Transfer::lands_as_packed() const {
  if (stored != wanted || signs != Signs{}) return false;
  int64_t expected_stride = item_bytes(wanted);
  for (size_t i = loops.size(); i-- > 0; expected_stride *= loops[i].count) {
    if (loops[i].target_stride != expected_stride) return false;
  }
  return true;
}

std::optional<Transfer> transfer_from(const Piece& piece, const Box& box, const Dims& target_strides,
                                      int64_t target_offset, DType wanted) {
  Transfer transfer{piece.record, piece.stored, wanted, piece.signs, piece.offset_bytes, target_offset};
  for (size_t i = 0; i < box.ndim(); ++i) {
    const Piece::Axis& axis = piece.axes[i];
    const Range common = box.along(i).within({axis.begin, axis.begin + axis.size});
    if (common.empty()) return std::nullopt;
    transfer.source_offset += (common.begin - axis.begin) * axis.stride_bytes;
    transfer.target_offset += (common.begin - box.origin[i]) * target_strides[i];
    if (common.size() > 1) transfer.loops.push_back({common.size(), axis.stride_bytes, target_strides[i]});
  }
  fuse_loops(transfer);
  return transfer;
}

void add_transfers(const Region& region, Range range, int64_t target_offset, std::vector<Transfer>& transfers) {
  const Tensor& tensor = *region.tensor;
  const int64_t item = item_bytes(tensor.dtype);
  for (const Box& box : boxes_of_flat_range(region.box, range)) {
    const Dims target_strides = dense_strides(box.shape, item);
    int64_t supplied = 0;
    for (const Piece& piece : tensor.pieces_near(box)) {
      std::optional<Transfer> transfer = transfer_from(piece, box, target_strides, target_offset, tensor.dtype);
      if (!transfer) continue;
      supplied += transfer->count();
      if (transfers.empty() || !try_to_extend(transfers.back(), *transfer)) transfers.push_back(std::move(*transfer));
    }
    ensure(supplied == box.count(), "pieces that cover every region that is read");
    target_offset += supplied * item;
  }
}

std::vector<Transfer> transfers_for(const FileContent& content, Range range) {
  std::vector<Transfer> transfers;
  for (const Extent& extent : content.extents_in(range)) {
    if (!std::holds_alternative<const Region*>(extent.content)) continue;
    const Region* region = std::get<const Region*>(extent.content);
    const Range part = extent.range.within(range);
    const int64_t item = item_bytes(region->tensor->dtype);
    add_transfers(*region, {(part.begin - extent.range.begin) / item, (part.end - extent.range.begin) / item},
                  part.begin - range.begin, transfers);
  }
  return transfers;
}

}  // namespace reshard
