#include "transform/reshape.hpp"

#include <algorithm>
#include <array>

namespace reshard {
namespace {

Tensor empty_like(const Tensor& tensor, Dims shape) {
  return {.name = tensor.name,
          .slot = tensor.slot,
          .dtype = tensor.dtype,
          .shape = std::move(shape),
          .is_padded = tensor.is_padded,
          .rule = tensor.rule};
}

void check_axis(const Tensor& tensor, size_t axis) {
  if (axis >= tensor.shape.size())
    throw input_error("'{}' has the shape {}, and so no axis {}", tensor.key(), to_string(tensor.shape), axis);
}

int64_t rows_per_head(const Tensor& tensor, int64_t heads) {
  check_axis(tensor, 0);
  if (tensor.shape[0] == 0 || tensor.shape[0] % checked_multiply(heads, 2) != 0) {
    throw input_error("'{}' has {} rows, which are not {} heads of an even size", tensor.key(), tensor.shape[0], heads);
  }
  return tensor.shape[0] / heads;
}

/// Adds a piece of a tensor of `shape` to one of another shape. A run is as many of the piece's last axes as follow
/// each other both in the tensor and in the record.
void add_runs(const Piece& piece, const Dims& shape, Tensor& result) {
  const int64_t stride = piece.axes.empty() ? 0 : piece.axes.back().stride_bytes;
  size_t outer = piece.axes.size();
  int64_t length = 1;
  for (int64_t whole = 1; outer > 0 && length == whole; whole *= shape[--outer]) {
    const Piece::Axis& axis = piece.axes[outer - 1];
    if (axis.size != 1 && axis.stride_bytes != length * stride) break;
    length *= axis.size;
  }
  const Dims steps = dense_strides(shape);
  const int64_t runs = piece.box().count() / length;
  for (int64_t run = 0; run < runs; ++run) {
    View view{piece.record, piece.stored, piece.signs, piece.offset_bytes};
    int64_t first = 0;
    int64_t rest = run;
    for (size_t axis = piece.axes.size(); axis-- > 0;) {
      const int64_t index =
          axis < outer ? std::exchange(rest, rest / piece.axes[axis].size) % piece.axes[axis].size : 0;
      first += (piece.axes[axis].begin + index) * steps[axis];
      view.offset_bytes += index * piece.axes[axis].stride_bytes;
    }
    for (const Box& box : boxes_of_flat_range(Box::whole(result.shape), {first, first + length})) {
      view.shape = box.shape;
      view.strides_bytes = dense_strides(box.shape, stride);
      result.pieces.emplace_back(view, box.origin);
      view.offset_bytes += box.count() * stride;
    }
  }
}

/// Neighbouring axes of one shape that hold the same elements as some of another.
struct AxisGroup {
  Dims from;
  Dims to;
};

std::vector<AxisGroup> axis_groups(const Dims& from, const Dims& to) {
  std::vector<AxisGroup> groups(1);
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    AxisGroup& group = groups.back();
    const bool is_even = count_of(group.from) == count_of(group.to);
    if (is_even && !group.from.empty() && !group.to.empty() && i < from.size() && j < to.size()) {
      groups.emplace_back();
    } else if (j == to.size() ||
               (i < from.size() && (group.from.empty() || count_of(group.from) < count_of(group.to)))) {
      group.from.push_back(from[i++]);
    } else {
      group.to.push_back(to[j++]);
    }
  }
  return groups;
}

/// Each group changes its shape alone, so the strides between groups cost no further pieces.
std::vector<Piece> regrouped_pieces(const Piece& piece, std::span<const AxisGroup> groups) {
  std::vector<Piece> pieces{piece};
  pieces.front().axes.clear();
  auto next = piece.axes.begin();
  for (const AxisGroup& group : groups) {
    Piece part = piece;
    part.axes.assign(next, next + std::ssize(group.from));
    part.offset_bytes = 0;
    next += std::ssize(group.from);
    Tensor runs{.shape = group.to};
    add_runs(part, group.from, runs);
    for (const Piece& outer : std::exchange(pieces, {})) {
      for (const Piece& run : runs.pieces) {
        Piece& both = pieces.emplace_back(outer);
        both.axes.insert(both.axes.end(), run.axes.begin(), run.axes.end());
        both.offset_bytes += run.offset_bytes;
      }
    }
  }
  return pieces;
}

}  // namespace

Tensor slice(const Tensor& tensor, size_t axis, int64_t first, int64_t count, int64_t step) {
  check_axis(tensor, axis);
  const Box reach = Box::whole(tensor.shape).with(axis, {first, first + count * step});
  Tensor result = empty_like(tensor, reach.with(axis, {0, count}).shape);
  for (Piece piece : tensor.pieces_near(reach)) {
    Piece::Axis& along = piece.axes[axis];
    const Range taken{divide_up(std::max<int64_t>(along.begin - first, 0), step),
                      std::min(count, divide_up(std::max<int64_t>(along.begin + along.size - first, 0), step))};
    if (taken.empty()) continue;
    piece.offset_bytes += (first + taken.begin * step - along.begin) * along.stride_bytes;
    along = {taken.begin, taken.size(), along.stride_bytes * step};
    result.pieces.push_back(std::move(piece));
  }
  result.finish();
  return result;
}

Tensor concatenate(std::span<const Tensor> parts, size_t axis) {
  check_axis(parts.front(), axis);
  const auto others = [&](const Tensor& part) { return Box::whole(part.shape).with(axis, {}).shape; };
  Tensor result = empty_like(parts.front(), others(parts.front()));
  for (const Tensor& part : parts) {
    if (part.dtype != result.dtype || part.shape.size() != result.shape.size() || others(part) != others(result)) {
      throw input_error("the parts of '{}' are {} {} and {} {}, which do not join along axis {}", result.key(),
                        name_of(result.dtype), to_string(parts.front().shape), name_of(part.dtype),
                        to_string(part.shape), axis);
    }
    for (const Piece& piece : part.pieces) result.pieces.emplace_back(piece).axes[axis].begin += result.shape[axis];
    result.shape[axis] = checked_add(result.shape[axis], part.shape[axis]);
  }
  result.finish();
  return result;
}

Tensor interleave(std::span<const Tensor> parts, size_t axis, int64_t groups) {
  if (groups == 1) return concatenate(parts, axis);
  std::vector<Tensor> runs;
  for (int64_t group = 0; group < groups; ++group) {
    for (const Tensor& part : parts) {
      check_axis(part, axis);
      const int64_t length = part.shape[axis] / groups;
      if (length == 0 || part.shape[axis] % groups != 0)
        throw input_error("'{}' has the shape {}, which does not divide into {} groups", part.key(),
                          to_string(part.shape), groups);
      runs.push_back(slice(part, axis, group * length, length));
    }
  }
  return concatenate(runs, axis);
}

Tensor element(const Tensor& tensor, int64_t index, size_t axis) {
  Tensor result = slice(tensor, axis, index, 1);
  const auto position = static_cast<int64_t>(axis);
  result.shape.erase(result.shape.begin() + position);
  for (Piece& piece : result.pieces) piece.axes.erase(piece.axes.begin() + position);
  result.finish();
  return result;
}

Tensor stack_along(std::span<const Tensor> parts, size_t axis) {
  std::vector<Tensor> widened;
  const auto position = static_cast<int64_t>(axis);
  for (const Tensor& part : parts) {
    if (axis != 0) check_axis(part, axis - 1);
    Tensor& wide = widened.emplace_back(part);
    wide.shape.insert(wide.shape.begin() + position, 1);
    for (Piece& piece : wide.pieces) piece.axes.insert(piece.axes.begin() + position, {0, 1, 0});
  }
  return concatenate(widened, axis);
}

Tensor with_length(const Tensor& tensor, size_t axis, int64_t length, Catalog& catalog) {
  check_axis(tensor, axis);
  if (length <= tensor.shape[axis]) return slice(tensor, axis, 0, length);
  const Dims added = Box::whole(tensor.shape).with(axis, {tensor.shape[axis], length}).shape;
  const RecordId zero = catalog.add_bytes(std::string(item_bytes(tensor.dtype), '\0'));
  return concatenate(std::array{tensor, Tensor::of("", {zero, tensor.dtype, {}, 0, added, Dims(added.size(), 0)})},
                     axis);
}

Tensor with_shape(const Tensor& tensor, const Dims& shape) {
  ensure(count_of(shape) == tensor.count(), "a new shape with as many elements");
  Tensor result = empty_like(tensor, shape);
  const std::vector<AxisGroup> groups = axis_groups(tensor.shape, shape);
  for (const Piece& piece : tensor.pieces)
    std::ranges::move(regrouped_pieces(piece, groups), std::back_inserter(result.pieces));
  result.finish();
  return result;
}

Tensor permute_axes(const Tensor& tensor, const Dims& order) {
  if (tensor.shape.size() != order.size()) {
    throw input_error("'{}' has the shape {}, but only {} can be transposed in this way", tensor.key(),
                      to_string(tensor.shape),
                      order.size() == 2 ? "a matrix" : fmt::format("a tensor of {} axes", order.size()));
  }
  Tensor result = empty_like(tensor, tensor.shape);
  result.pieces = tensor.pieces;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    result.shape[axis] = tensor.shape[order[axis]];
    for (size_t i = 0; i < tensor.pieces.size(); ++i) result.pieces[i].axes[axis] = tensor.pieces[i].axes[order[axis]];
  }
  result.finish();
  return result;
}

Tensor pairs_to_halves(const Tensor& tensor, int64_t heads) {
  const int64_t rows = rows_per_head(tensor, heads);
  std::vector<Tensor> parts;
  for (int64_t half = 0; half < 2 * heads; ++half)
    parts.push_back(slice(tensor, 0, half / 2 * rows + half % 2, rows / 2, 2));
  return concatenate(parts, 0);
}

/// A piece cannot fill every other row, so each row becomes one.
Tensor halves_to_pairs(const Tensor& tensor, int64_t heads) {
  const int64_t rows = rows_per_head(tensor, heads);
  std::vector<Tensor> parts;
  for (int64_t row = 0; row < tensor.shape[0]; ++row)
    parts.push_back(slice(tensor, 0, row / rows * rows + row % 2 * (rows / 2) + row % rows / 2, 1));
  return concatenate(parts, 0);
}

Tensor unflatten(const Tensor& flat, int64_t first, const Dims& shape) {
  Tensor result = empty_like(flat, shape);
  for (const Piece& piece : slice(flat, 0, first, result.count()).pieces) {
    const Piece::Axis& along = piece.axes[0];
    result.add_flat({piece.record, piece.stored, piece.signs, piece.offset_bytes, {along.size}, {along.stride_bytes}},
                    along.begin);
  }
  result.finish();
  return result;
}

}  // namespace reshard
