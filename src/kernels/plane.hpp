/// Copies a plane of elements between any two arrangements: strided, transposed or both.
#pragma once

#include <cstdint>

#include "kernels/isa.hpp"

namespace reshard {

/// One axis of a plane. Strides are in bytes.
struct PlaneAxis {
  std::int64_t count;
  std::int64_t source_stride;
  std::int64_t target_stride;
};

/// An element may have any size. It is fastest when `rows` are dense in the source and `columns` in the target.
/// The buffers need no alignment and must not overlap.
void copy_plane(const char* source, char* target, std::int64_t item_bytes, PlaneAxis rows, PlaneAxis columns,
                Isa isa = best_isa());

}  // namespace reshard
