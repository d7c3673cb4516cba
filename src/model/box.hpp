/// Boxes, the only geometry. Scalars (no axes, one element) and empty tensors are ordinary cases.
#pragma once

#include <string>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "base/arithmetic.hpp"

namespace reshard {

/// One number per axis: a shape, a position or strides.
using Dims = boost::container::small_vector<int64_t, 2>;

inline constexpr size_t max_ndim = 32;

/// The number of elements. Throws on a negative size, too many axes or overflow, so it also validates a shape.
[[nodiscard]] int64_t count_of(const Dims& shape);

/// Row-major strides for elements of `item` units each.
[[nodiscard]] Dims dense_strides(const Dims& shape, int64_t item = 1);

[[nodiscard]] std::string to_string(const Dims& dims);

struct Box {
  Dims origin;
  Dims shape;

  [[nodiscard]] static Box whole(const Dims& shape) { return {Dims(shape.size(), 0), shape}; }
  [[nodiscard]] size_t ndim() const { return shape.size(); }
  [[nodiscard]] int64_t count() const { return count_of(shape); }
  [[nodiscard]] Range along(size_t axis) const { return {origin[axis], origin[axis] + shape[axis]}; }
  /// The same box with one axis replaced.
  [[nodiscard]] Box with(size_t axis, Range range) const;
  bool operator==(const Box&) const = default;
};

/// The common part of two boxes with the same number of axes; it has no elements if there is none.
[[nodiscard]] Box intersect(const Box& a, const Box& b);

/// Cuts the elements `range` of `box`, counted in row-major order, into at most 2 ndim - 1 boxes, in that order.
[[nodiscard]] std::vector<Box> boxes_of_flat_range(const Box& box, Range range);

/// Part `index` when `count` things are dealt out in runs of ceil(count / parts), as torch.chunk and FSDP do.
[[nodiscard]] Range chunk_of(int64_t count, int64_t parts, int64_t index);

/// "[0:4, 8:16]".
[[nodiscard]] std::string to_string(const Box& box);

}  // namespace reshard
