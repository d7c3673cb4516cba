#include "run/place.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/cast.hpp"
#include "kernels/plane.hpp"

namespace reshard {
namespace {

using Loop = Transfer::Loop;
using Loops = boost::container::small_vector<Loop, 4>;

void flip_signs(const Transfer& transfer, char* packed) {
  const int64_t item = item_bytes(transfer.stored);
  const bool flip_real = transfer.signs.negate && is_complex(transfer.stored);
  const bool flip_last = transfer.signs.negate != transfer.signs.conjugate;
  for (char* element = packed; element != packed + transfer.packed_bytes(); element += item) {
    if (flip_real) element[item / 2 - 1] ^= '\x80';
    if (flip_last) element[item - 1] ^= '\x80';
  }
}

/// The transfer's loops, with the source strides of packed elements of `item` bytes.
Loops packed_loops(const Transfer& transfer, int64_t item) {
  Loops loops(transfer.loops.begin(), transfer.loops.end());
  for (size_t i = loops.size(); i-- > 0; item *= loops[i].count) loops[i].source_stride = item;
  return loops;
}

template <class Inner>
void run_loops(std::span<const Loop> loops, const char* source, char* target, const Inner& inner) {
  if (loops.empty()) {
    inner(source, target);
    return;
  }
  const Loop loop = loops.front();
  for (int64_t i = 0; i < loop.count; ++i) {
    run_loops(loops.subspan(1), source + i * loop.source_stride, target + i * loop.target_stride, inner);
  }
}

/// For when the innermost loop is not contiguous in the block.
void transpose(Loops loops, int64_t item, const char* source, char* target) {
  const Loop rows = loops.back();
  loops.pop_back();
  Loop columns{1, 0, 0};
  if (const auto densest = std::ranges::min_element(loops, {}, &Loop::target_stride); densest != loops.end()) {
    columns = *densest;
    loops.erase(densest);
  }
  run_loops({loops.data(), loops.size()}, source, target, [&](const char* from, char* to) {
    copy_plane(from, to, item, {rows.count, rows.source_stride, rows.target_stride},
               {columns.count, columns.source_stride, columns.target_stride});
  });
}

}  // namespace

int64_t place(const Transfer& transfer, char* packed, char* block, Buffer& spare) {
  if (transfer.signs != Signs{}) flip_signs(transfer, packed);
  const int64_t item = item_bytes(transfer.wanted);
  const bool casts = transfer.stored != transfer.wanted;
  char* target = block + transfer.target_offset;
  int64_t overflows = 0;
  const auto cast = [&](const char* from, char* to, int64_t count) {
    cast_elements(transfer.stored, from, transfer.wanted, to, count);
    overflows += count_overflows(transfer.stored, from, transfer.wanted, to, count);
  };
  if (!transfer.is_transposed()) {
    const Loops loops = packed_loops(transfer, item_bytes(transfer.stored));
    const int64_t run = loops.back().count;
    run_loops({loops.data(), loops.size() - 1}, packed, target, [&](const char* from, char* to) {
      if (casts) {
        cast(from, to, run);
      } else {
        std::memcpy(to, from, run * item);
      }
    });
    return overflows;
  }
  if (casts) cast(packed, spare.at_least(transfer.count() * item), transfer.count());
  transpose(packed_loops(transfer, item), item, casts ? spare.data() : packed, target);
  return overflows;
}

}  // namespace reshard
