#include "kernels/plane.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace reshard {
namespace {

using std::int64_t;

/// The side of the tiles in which a plane is taken, so that the lines read and those written stay in the cache.
constexpr int64_t tile = 64;

/// `Size` is a constant where it can be, so that each copy is one instruction.
template <class Size>
void copy_singly(const char* source, char* target, Size item, PlaneAxis rows, PlaneAxis columns) {
  for (int64_t first = 0; first < rows.count; first += tile) {
    const int64_t end = std::min(first + tile, rows.count);
    for (int64_t column = 0; column < columns.count; ++column) {
      const char* from = source + column * columns.source_stride;
      char* to = target + column * columns.target_stride;
      for (int64_t row = first; row < end; ++row)
        std::memcpy(to + row * rows.target_stride, from + row * rows.source_stride, item);
    }
  }
}

/// The processor does not foresee a jump to another page, so each run is asked for a few runs early.
void copy_runs(const char* source, char* target, int64_t run_bytes, PlaneAxis rows) {
  constexpr int64_t line_bytes = 64;
  const int64_t asked_bytes = std::min(run_bytes, 16 * line_bytes);
  const int64_t ahead = std::max<int64_t>(32 * line_bytes / asked_bytes, 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t at = 0; row + ahead < rows.count && at < asked_bytes; at += line_bytes)
      __builtin_prefetch(source + (row + ahead) * rows.source_stride + at);
    std::memcpy(target + row * rows.target_stride, source + row * rows.source_stride, run_bytes);
  }
}

/// Interleaving each line of the first half with its peer in the second, log2(side) times, transposes a square.
template <class Item, size_t... lane>
void transpose_square(const char* source, int64_t source_stride, char* target, int64_t target_stride,
                      std::index_sequence<lane...> /*lanes*/) {
  constexpr size_t side = sizeof...(lane);
  using Line [[gnu::vector_size(side * sizeof(Item))]] = Item;
  Line lines[side];
  (std::memcpy(&lines[lane], source + lane * source_stride, sizeof(Line)), ...);
#pragma GCC unroll 4
  for (size_t done = 1; done < side; done *= 2) {
    const Line before[side]{lines[lane]...};
#pragma GCC unroll 8
    for (size_t i = 0; i < side / 2; ++i) {
      const Line& a = before[i];
      const Line& b = before[i + side / 2];
      lines[2 * i] = __builtin_shufflevector(a, b, (lane / 2 + lane % 2 * side)...);
      lines[2 * i + 1] = __builtin_shufflevector(a, b, (side / 2 + lane / 2 + lane % 2 * side)...);
    }
  }
  (std::memcpy(target + lane * target_stride, &lines[lane], sizeof(Line)), ...);
}

template <class Item, size_t vector_bytes>
void transpose(const char* source, char* target, PlaneAxis rows, PlaneAxis columns) {
  constexpr int64_t item = sizeof(Item);
  constexpr int64_t side = std::min<int64_t>(vector_bytes / item, 16);
  const int64_t whole_rows = rows.count / side * side;
  const int64_t whole_columns = columns.count / side * side;
  for (int64_t first = 0; first < whole_columns; first += tile) {
    for (int64_t row = 0; row < whole_rows; row += side) {
      for (int64_t column = first; column < std::min(first + tile, whole_columns); column += side) {
        transpose_square<Item>(source + row * item + column * columns.source_stride, columns.source_stride,
                               target + row * rows.target_stride + column * item, rows.target_stride,
                               std::make_index_sequence<side>());
      }
    }
  }
  copy_singly(source + whole_rows * item, target + whole_rows * rows.target_stride, VectorBytes<item>(),
              {whole_columns, columns.source_stride, item}, {rows.count - whole_rows, item, rows.target_stride});
  copy_singly(source + whole_columns * columns.source_stride, target + whole_columns * item, VectorBytes<item>(), rows,
              {columns.count - whole_columns, columns.source_stride, item});
}

template <class Item>
void copy_items(const char* source, char* target, PlaneAxis rows, PlaneAxis columns, Isa isa) {
  constexpr int64_t item = sizeof(Item);
  if (rows.source_stride != item || columns.target_stride != item)
    return copy_singly(source, target, VectorBytes<item>(), rows, columns);
  run_with(isa, [=](auto vector_bytes) { transpose<Item, vector_bytes>(source, target, rows, columns); });
}

}  // namespace

void copy_plane(const char* source, char* target, int64_t item_bytes, PlaneAxis rows, PlaneAxis columns, Isa isa) {
  switch (item_bytes) {
    case 1: return copy_items<std::uint8_t>(source, target, rows, columns, isa);
    case 2: return copy_items<std::uint16_t>(source, target, rows, columns, isa);
    case 4: return copy_items<std::uint32_t>(source, target, rows, columns, isa);
    case 8: return copy_items<std::uint64_t>(source, target, rows, columns, isa);
    default:
      if (columns.count == 1) return copy_runs(source, target, item_bytes, rows);
      return copy_singly(source, target, item_bytes, rows, columns);
  }
}

}  // namespace reshard
