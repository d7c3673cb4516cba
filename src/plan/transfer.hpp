/// Works out which stored bytes go where in a block. Pure geometry: no files, no MPI.
#pragma once

#include <tuple>
#include <vector>

#include "model/layout.hpp"

namespace reshard {

/// The source's side of a transfer: runs of bytes in one record, repeated by nested loops, outermost first.
/// Read in that order they form the transfer's *packed* bytes, which are what travels between ranks.
struct Slice {
  struct Loop {
    int64_t count;
    int64_t stride_bytes;
  };

  RecordId record = 0;
  int64_t offset_bytes = 0;
  int64_t run_bytes = 0;
  boost::container::small_vector<Loop, 1> loops;

  [[nodiscard]] int64_t packed_bytes() const;
  /// From the first byte that it touches to the last.
  [[nodiscard]] int64_t span_bytes() const;
  auto fields() { return std::tie(record, offset_bytes, run_bytes, loops); }
};

/// A strided copy of elements from one record into a block.
struct Transfer {
  struct Loop {
    int64_t count;
    int64_t source_stride;
    int64_t target_stride;
  };

  RecordId record = 0;
  DType stored = DType::uint8;
  DType wanted = DType::uint8;
  Signs signs;
  int64_t source_offset = 0;
  int64_t target_offset = 0;
  /// At least one; in bytes; by falling source stride, with neighbours fused wherever both sides allow.
  boost::container::small_vector<Loop, 2> loops;

  [[nodiscard]] Slice slice() const;
  [[nodiscard]] int64_t count() const;
  [[nodiscard]] int64_t packed_bytes() const { return count() * item_bytes(stored); }
  /// Whether the packed bytes are, as they stand, a range of the block. They can then be read straight into it.
  [[nodiscard]] bool lands_as_packed() const;
  [[nodiscard]] bool is_transposed() const { return loops.back().target_stride != item_bytes(wanted); }
};

/// The part of `piece` inside `box`, whose elements lie at `target_offset` with `target_strides`.
[[nodiscard]] std::optional<Transfer> transfer_from(const Piece& piece, const Box& box, const Dims& target_strides,
                                                    int64_t target_offset, DType wanted);

/// Appends the transfers that put the elements `range` of `region`, in row-major order, at `target_offset`.
void add_transfers(const Region& region, Range range, int64_t target_offset, std::vector<Transfer>& transfers);

/// The transfers that fill the tensor extents inside `range` of a file. Target offsets count from its start.
[[nodiscard]] std::vector<Transfer> transfers_for(const FileContent& content, Range range);

}  // namespace reshard
