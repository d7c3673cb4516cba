#include "model/box.hpp"

#include <algorithm>

namespace reshard {
namespace {

/// `box` is one element thick on the axes before `axis`, and `range` counts its elements.
void cut(const Box& box, size_t axis, Range range, std::vector<Box>& out) {
  if (range.empty()) return;
  const int64_t count = box.count();
  if (range.size() == count) {
    out.push_back(box);
    return;
  }
  const int64_t row = count / box.shape[axis];
  const auto rows = [&](int64_t first, int64_t last) {
    return box.with(axis, {box.origin[axis] + first, box.origin[axis] + last});
  };
  const auto part_of_row = [&](int64_t index) {
    const Range part = range.within({index * row, (index + 1) * row});
    cut(rows(index, index + 1), axis + 1, {part.begin - index * row, part.end - index * row}, out);
  };
  const int64_t first_whole = divide_up(range.begin, row);
  const int64_t last_whole = range.end / row;
  if (range.begin % row != 0) part_of_row(first_whole - 1);
  if (first_whole < last_whole) out.push_back(rows(first_whole, last_whole));
  if (range.end % row != 0 && first_whole <= last_whole) part_of_row(last_whole);
}

}  // namespace

int64_t count_of(const Dims& shape) {
  if (shape.size() > max_ndim) throw input_error("a tensor has {} axes; the limit is {}", shape.size(), max_ndim);
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw input_error("the shape {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    count = checked_multiply(count, std::max<int64_t>(size, 1));
  }
  return empty ? 0 : count;
}

Dims dense_strides(const Dims& shape, int64_t item) {
  Dims strides(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = item;
    item = checked_multiply(item, std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t axis = 0; axis < dims.size(); ++axis) text += fmt::format("{}{}", axis == 0 ? "" : ", ", dims[axis]);
  return text + "]";
}

Box Box::with(size_t axis, Range range) const {
  Box box = *this;
  box.origin[axis] = range.begin;
  box.shape[axis] = range.size();
  return box;
}

Box intersect(const Box& a, const Box& b) {
  Box common = a;
  for (size_t axis = 0; axis < a.ndim(); ++axis) {
    const Range range = a.along(axis).within(b.along(axis));
    common.origin[axis] = range.begin;
    common.shape[axis] = range.size();
  }
  return common;
}

std::vector<Box> boxes_of_flat_range(const Box& box, Range range) {
  ensure(range.empty() || (range.begin >= 0 && range.end <= box.count()), "a flat range inside its box");
  std::vector<Box> boxes;
  cut(box, 0, range, boxes);
  return boxes;
}

Range chunk_of(int64_t count, int64_t parts, int64_t index) {
  const int64_t run = divide_up(count, parts);
  return {std::min(count, index * run), std::min(count, (index + 1) * run)};
}

std::string to_string(const Box& box) {
  std::string text = "[";
  for (size_t axis = 0; axis < box.ndim(); ++axis) {
    text += fmt::format("{}{}:{}", axis == 0 ? "" : ", ", box.along(axis).begin, box.along(axis).end);
  }
  return text + "]";
}

}  // namespace reshard
