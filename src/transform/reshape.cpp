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
        throw input_error("'{}' has the shape {}, which is not {} groups", part.key(), to_string(part.shape), groups);
      runs.push_back(slice(part, axis, group * length, length));
    }
  }
  return concatenate(runs, axis);
}

Tensor element(const Tensor& tensor, int64_t index) {
  Tensor sliced = slice(tensor, 0, index, 1);
  Tensor result = empty_like(tensor, Dims(tensor.shape.begin() + 1, tensor.shape.end()));
  result.pieces = std::move(sliced.pieces);
  for (Piece& piece : result.pieces) piece.axes.erase(piece.axes.begin());
  result.finish();
  return result;
}

Tensor with_rows(const Tensor& tensor, int64_t rows, Catalog& catalog) {
  check_axis(tensor, 0);
  if (rows <= tensor.shape[0]) return slice(tensor, 0, 0, rows);
  const Dims added = Box::whole(tensor.shape).with(0, {tensor.shape[0], rows}).shape;
  const RecordId zero = catalog.add_bytes(std::string(item_bytes(tensor.dtype), '\0'));
  return concatenate(std::array{tensor, Tensor::of("", {zero, tensor.dtype, {}, 0, added, Dims(added.size(), 0)})}, 0);
}

Tensor transpose(const Tensor& tensor) {
  if (tensor.shape.size() != 2)
    throw input_error("'{}' has the shape {}, but only a matrix can be transposed", tensor.key(),
                      to_string(tensor.shape));
  Tensor result = empty_like(tensor, {tensor.shape[1], tensor.shape[0]});
  result.pieces = tensor.pieces;
  for (Piece& piece : result.pieces) std::swap(piece.axes[0], piece.axes[1]);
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
