/// A tensor is a whole, logical array, described by the pieces that say where its bytes lie.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "model/box.hpp"
#include "model/dtype.hpp"
#include "model/record.hpp"

namespace reshard {

/// Sign changes that torch has put off: the stored values have yet to be negated, conjugated or both.
struct Signs {
  bool negate = false;
  bool conjugate = false;
  bool operator==(const Signs&) const = default;
};

/// An array as one file stores it: a strided view of a record. It may be a whole tensor, or any part of one or more.
struct View {
  RecordId record = 0;
  DType dtype = DType::uint8;
  Signs signs;
  int64_t offset_bytes = 0;
  Dims shape;
  Dims strides_bytes;

  [[nodiscard]] static View dense(RecordId record, int64_t offset_bytes, DType dtype, const Dims& shape);
  [[nodiscard]] int64_t count() const { return count_of(shape); }
  /// One past the last byte of the record that the view touches; 0 if it is empty.
  [[nodiscard]] int64_t end_bytes() const;
  /// The part inside `box`.
  [[nodiscard]] View crop(const Box& box) const;
  /// The bytes of a 0-dim view, if its record lies in memory.
  [[nodiscard]] std::optional<std::string_view> scalar_bytes(const Catalog& catalog) const;

  bool operator==(const View&) const = default;
  auto fields() { return std::tie(record, dtype, signs, offset_bytes, shape, strides_bytes); }
};

/// A box of a tensor and where its bytes lie. Kept small, since a wide checkpoint has millions.
struct Piece {
  struct Axis {
    int64_t begin;
    int64_t size;
    int64_t stride_bytes;
    bool operator==(const Axis&) const = default;
  };

  /// Puts `view` into a tensor with its first element at `origin`.
  Piece(const View& view, const Dims& origin);
  [[nodiscard]] Box box() const;

  boost::container::small_vector<Axis, 2> axes;
  int64_t offset_bytes;
  RecordId record;
  DType stored;  ///< Differs from the tensor's dtype after a cast.
  Signs signs;

  bool operator==(const Piece&) const = default;
};
static_assert(sizeof(Piece) <= 96);

struct Tensor {
  std::string name;  ///< For optimizer state, the parameter's name.
  std::string slot;  ///< For optimizer state, `exp_avg`, `step` and so on; otherwise empty.
  DType dtype = DType::uint8;
  Dims shape;
  std::string tied_to;          ///< The earlier model tensor that this is another name for, if any.
  bool is_implied = false;      ///< A model folder leaves this name out, since the model ties it.
  bool plain_number = false;    ///< A scalar that the framework keeps as a Python number, not as a tensor.
  bool is_padded = false;       ///< Its last rows are padding, and so depend on the number of ranks.
  uint8_t sweep_axis = 0;       ///< The axis that is cut most finely; set by `finish`.
  std::vector<Piece> pieces;    ///< After `finish`: sorted along `sweep_axis`, disjoint, and covering the tensor.
  std::vector<Piece> replicas;  ///< Further copies of some boxes, which only `verify` reads.
  int64_t longest_piece = 0;    ///< The largest size of a piece along `sweep_axis`; set by `finish`.
  std::string rule;             ///< The split rules that made it, for people.

  /// A finished tensor that is all of `view`.
  [[nodiscard]] static Tensor of(std::string name, const View& view);

  /// "name" or "name.slot".
  [[nodiscard]] std::string key() const { return slot.empty() ? name : name + "." + slot; }
  /// The same for all the names of a tied weight.
  [[nodiscard]] const std::string& first_name() const { return tied_to.empty() ? name : tied_to; }
  [[nodiscard]] int64_t count() const { return count_of(shape); }
  [[nodiscard]] int64_t size_bytes() const { return checked_multiply(count(), item_bytes(dtype)); }

  /// Adds `view` as the box at `origin`. Throws if it has another dtype or does not fit.
  void add(const View& view, const Dims& origin);
  /// Adds the 1-D `view` as the elements from `first` on, counted in row-major order.
  void add_flat(const View& view, int64_t first);
  /// Takes the dtype and the pieces of its master weight. Throws if that has another shape.
  void take_values_of(const Tensor& master);
  /// Sorts the pieces, and moves each that repeats an earlier one's box to `replicas`.
  void set_replicas_aside();
  /// Sorts the pieces. Throws if they overlap or leave a gap.
  void finish();

  /// The pieces by their origins, in row-major order.
  [[nodiscard]] std::vector<const Piece*> pieces_in_order() const;
  /// A run of `pieces` that includes all that meet `box`, found by binary search.
  [[nodiscard]] std::span<const Piece> pieces_near(const Box& box) const;
  /// The value of a 0-dim tensor whose record lies in memory.
  [[nodiscard]] std::optional<double> number(const Catalog& catalog) const;
};

/// A box of a tensor, as something to read or write.
struct Region {
  const Tensor* tensor = nullptr;
  Box box;

  [[nodiscard]] static Region whole(const Tensor& tensor) { return {&tensor, Box::whole(tensor.shape)}; }
  [[nodiscard]] int64_t size_bytes() const { return box.count() * item_bytes(tensor->dtype); }
};

/// The regions that hold the elements `range` of `tensor`, counted in row-major order.
[[nodiscard]] std::vector<Region> regions_of_flat_range(const Tensor& tensor, Range range);

}  // namespace reshard
