#include "model/tensor.hpp"

#include <algorithm>

namespace reshard {
namespace {

bool starts_before(const Piece& a, const Piece& b) {
  return std::ranges::lexicographical_compare(a.axes, b.axes, {}, &Piece::Axis::begin, &Piece::Axis::begin);
}

void sort_pieces(std::vector<Piece>& pieces) {
  if (!std::ranges::is_sorted(pieces, starts_before)) std::ranges::stable_sort(pieces, starts_before);
}

bool overlap(const Piece& a, const Piece& b) {
  return std::ranges::equal(a.axes, b.axes, [](const Piece::Axis& x, const Piece::Axis& y) {
    return x.begin < y.begin + y.size && y.begin < x.begin + x.size;
  });
}

/// The first of the axes along which the longest piece is the smallest share of the whole.
uint8_t finest_axis(const Tensor& tensor) {
  uint8_t finest = 0;
  double least = 1;
  for (size_t axis = 0; axis < tensor.shape.size() && tensor.pieces.size() > 1; ++axis) {
    int64_t longest = 0;
    for (const Piece& piece : tensor.pieces) longest = std::max(longest, piece.axes[axis].size);
    const double share = static_cast<double>(longest) / static_cast<double>(tensor.shape[axis]);
    if (share < least) std::tie(finest, least) = std::pair(static_cast<uint8_t>(axis), share);
  }
  return finest;
}

/// Whether `later`, which sorts after `piece` along the axis, starts past it, as all that follow then do too.
bool is_clear_of(const Piece& piece, const Piece& later, size_t axis) {
  return !piece.axes.empty() && later.axes[axis].begin >= piece.axes[axis].begin + piece.axes[axis].size;
}

}  // namespace

View View::dense(RecordId record, int64_t offset_bytes, DType dtype, const Dims& shape) {
  return {record, dtype, {}, offset_bytes, shape, dense_strides(shape, item_bytes(dtype))};
}

int64_t View::end_bytes() const {
  if (count() == 0) return 0;
  int64_t end = checked_add(offset_bytes, item_bytes(dtype));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    end = checked_add(end, checked_multiply(shape[axis] - 1, strides_bytes[axis]));
  }
  return end;
}

View View::crop(const Box& box) const {
  ensure(box.ndim() == shape.size(), "a crop with the view's axes");
  View part = *this;
  part.shape = box.shape;
  if (box.count() == 0) return part;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ensure(box.origin[axis] >= 0 && box.along(axis).end <= shape[axis], "a crop inside its view");
    part.offset_bytes += box.origin[axis] * strides_bytes[axis];
  }
  return part;
}

std::optional<std::string_view> View::scalar_bytes(const Catalog& catalog) const {
  const auto bytes = catalog.bytes_of(record);
  if (!bytes || !shape.empty()) return std::nullopt;
  return bytes->substr(offset_bytes, item_bytes(dtype));
}

Piece::Piece(const View& view, const Dims& origin)
    : offset_bytes(view.offset_bytes), record(view.record), stored(view.dtype), signs(view.signs) {
  axes.reserve(origin.size());
  for (size_t axis = 0; axis < origin.size(); ++axis) {
    axes.push_back({origin[axis], view.shape[axis], view.strides_bytes[axis]});
  }
}

Box Piece::box() const {
  Box box;
  for (const Axis& axis : axes) {
    box.origin.push_back(axis.begin);
    box.shape.push_back(axis.size);
  }
  return box;
}

Tensor Tensor::of(std::string name, const View& view) {
  Tensor tensor{.name = std::move(name), .dtype = view.dtype, .shape = view.shape};
  tensor.add(view, Dims(view.shape.size(), 0));
  tensor.finish();
  return tensor;
}

void Tensor::add(const View& view, const Dims& origin) {
  if (view.count() == 0) return;
  if (view.dtype != dtype) {
    throw input_error("tensor '{}' is {}, but a part of it is {}", key(), name_of(dtype), name_of(view.dtype));
  }
  bool fits = view.shape.size() == shape.size() && origin.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = origin[axis] >= 0 && checked_add(origin[axis], view.shape[axis]) <= shape[axis];
  }
  if (!fits) {
    throw input_error("tensor '{}' has the shape {}, which has no room for a part of shape {} at {}", key(),
                      to_string(shape), to_string(view.shape), to_string(origin));
  }
  pieces.emplace_back(view, origin);
}

void Tensor::add_flat(const View& view, int64_t first) {
  if (view.count() == 0) return;
  if (view.shape.size() != 1 || first < 0 || checked_add(first, view.count()) > count()) {
    throw input_error("tensor '{}' has {} elements, which leaves no room for a flat part of shape {} at {}", key(),
                      count(), to_string(view.shape), first);
  }
  View part = view;
  for (const Box& box : boxes_of_flat_range(Box::whole(shape), {first, first + view.count()})) {
    part.shape = box.shape;
    part.strides_bytes = dense_strides(box.shape, view.strides_bytes[0]);
    add(part, box.origin);
    part.offset_bytes += box.count() * view.strides_bytes[0];
  }
}

void Tensor::take_values_of(const Tensor& master) {
  if (master.shape != shape)
    throw input_error("'{}' has the shape {}, but its master weight has {}", name, to_string(shape),
                      to_string(master.shape));
  std::tie(dtype, pieces, replicas, sweep_axis, longest_piece) =
      std::tie(master.dtype, master.pieces, master.replicas, master.sweep_axis, master.longest_piece);
}

void Tensor::set_replicas_aside() {
  sort_pieces(pieces);
  std::vector<Piece> firsts;
  for (Piece& piece : pieces) {
    const bool repeats = !firsts.empty() && firsts.back().box() == piece.box();
    (repeats ? replicas : firsts).push_back(std::move(piece));
  }
  pieces = std::move(firsts);
}

void Tensor::finish() {
  sort_pieces(pieces);
  sweep_axis = finest_axis(*this);
  longest_piece = 0;
  if (sweep_axis != 0)
    std::ranges::stable_sort(pieces, {}, [&](const Piece& piece) { return piece.axes[sweep_axis].begin; });
  pieces.shrink_to_fit();
  int64_t covered = 0;
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    for (auto later = piece + 1; later != pieces.end() && !is_clear_of(*piece, *later, sweep_axis); ++later) {
      if (!overlap(*piece, *later)) continue;
      throw input_error("tensor '{}' has the parts {} and {}, which overlap; is a shard doubled?", key(),
                        to_string(piece->box()), to_string(later->box()));
    }
    covered += piece->box().count();
    if (!shape.empty()) longest_piece = std::max(longest_piece, piece->axes[sweep_axis].size);
  }
  if (covered * item_bytes(dtype) != size_bytes()) {
    throw input_error("tensor '{}' of shape {} has {} elements, but the files hold only {}; is a shard missing?", key(),
                      to_string(shape), count(), covered);
  }
}

std::vector<const Piece*> Tensor::pieces_in_order() const {
  std::vector<const Piece*> ordered;
  for (const Piece& piece : pieces) ordered.push_back(&piece);
  if (sweep_axis != 0) std::ranges::sort(ordered, [](const Piece* a, const Piece* b) { return starts_before(*a, *b); });
  return ordered;
}

std::span<const Piece> Tensor::pieces_near(const Box& box) const {
  if (shape.empty()) return pieces;
  const auto begin_of = [&](const Piece& piece) { return piece.axes[sweep_axis].begin; };
  return {std::ranges::upper_bound(pieces, box.origin[sweep_axis] - longest_piece, {}, begin_of),
          std::ranges::lower_bound(pieces, box.along(sweep_axis).end, {}, begin_of)};
}

std::optional<double> Tensor::number(const Catalog& catalog) const {
  if (!shape.empty() || pieces.empty()) return std::nullopt;
  const Piece& piece = pieces.front();
  const auto bytes = View::dense(piece.record, piece.offset_bytes, piece.stored, {}).scalar_bytes(catalog);
  return bytes ? decode_number(piece.stored, *bytes) : std::nullopt;
}

std::vector<Region> regions_of_flat_range(const Tensor& tensor, Range range) {
  std::vector<Region> regions;
  for (Box& box : boxes_of_flat_range(Box::whole(tensor.shape), range)) regions.push_back({&tensor, std::move(box)});
  return regions;
}

}  // namespace reshard
