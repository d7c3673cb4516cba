#include "transform/computed.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/errors.hpp"
#include "kernels/cast.hpp"

namespace reshard {
namespace {

constexpr int64_t elements_in_tile = 32 * kib;

/// The part of a piece that lies inside a box, which must not reach beyond it.
View view_within(const Piece& piece, const Box& box) {
  View view{.record = piece.record, .dtype = piece.stored, .offset_bytes = piece.offset_bytes, .shape = box.shape};
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
    view.offset_bytes += (box.origin[axis] - piece.axes[axis].begin) * piece.axes[axis].stride_bytes;
    view.strides_bytes.push_back(piece.axes[axis].stride_bytes);
  }
  return view;
}

/// Elements are counted in row-major order. Each run that lies in one stretch of the record is one read.
void read_elements(const View& view, Range elements, char* into, const Maker::Read& read) {
  const int64_t item = item_bytes(view.dtype);
  int64_t run = 1;
  size_t outer_axes = view.shape.size();
  for (; outer_axes > 0 && (view.shape[outer_axes - 1] == 1 || view.strides_bytes[outer_axes - 1] == run * item);
       --outer_axes)
    run *= view.shape[outer_axes - 1];
  for (int64_t at = elements.begin; at < elements.end;) {
    int64_t offset = view.offset_bytes + at % run * item;
    int64_t rest = at / run;
    for (size_t axis = outer_axes; axis-- > 0; rest /= view.shape[axis])
      offset += rest % view.shape[axis] * view.strides_bytes[axis];
    const int64_t count = std::min(run - at % run, elements.end - at);
    read.bytes(view.record, offset, {into + (at - elements.begin) * item, static_cast<size_t>(count * item)});
    at += count;
  }
}

/// One box of the result, in which each operand is one view.
struct Computation {
  std::vector<View> operands;
  int64_t result_item_bytes;
  ElementFunction function;
};

/// It keeps nothing from one call to the next.
class ComputingCursor final : public Maker::Cursor {
 public:
  explicit ComputingCursor(const Computation& computation) : computation_(computation) {}

  [[nodiscard]] Range reach() const override { return {}; }

  void make(int64_t offset, std::span<char> into, const Maker::Read& read) override {
    const int64_t item = computation_.result_item_bytes;
    std::vector<std::string> tiles(computation_.operands.size());
    std::string result;
    while (!into.empty()) {
      const Range elements{offset / item,
                           std::min(offset / item + elements_in_tile, divide_up(offset + std::ssize(into), item))};
      std::vector<const char*> operands;
      for (const View& view : computation_.operands) {
        std::string& tile = tiles[operands.size()];
        tile.resize(elements.size() * item_bytes(view.dtype));
        read_elements(view, elements, tile.data(), read);
        operands.push_back(tile.data());
      }
      result.resize(elements.size() * item);
      computation_.function(operands, result.data(), elements.size());
      const size_t count = result.copy(into.data(), into.size(), offset % item);
      into = into.subspan(count);
      offset += static_cast<int64_t>(count);
    }
  }

 private:
  const Computation& computation_;
};

class ComputingMaker final : public Maker {
 public:
  explicit ComputingMaker(Computation computation) : computation_(std::move(computation)) {}

  [[nodiscard]] std::vector<RecordId> inputs() const override {
    std::vector<RecordId> records;
    for (const View& view : computation_.operands) records.push_back(view.record);
    return records;
  }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override {
    return std::make_unique<ComputingCursor>(computation_);
  }
  [[nodiscard]] int64_t cursor_bytes() const override { return 0; }

 private:
  Computation computation_;
};

/// Runs of `run` elements, from two views in turn.
struct Alternation {
  std::array<View, 2> views;
  int64_t run;
};

class AlternatingCursor final : public Maker::Cursor {
 public:
  explicit AlternatingCursor(const Alternation& alternation) : alternation_(alternation) {}

  [[nodiscard]] Range reach() const override { return {}; }

  void make(int64_t offset, std::span<char> into, const Maker::Read& read) override {
    const int64_t item = item_bytes(alternation_.views[0].dtype);
    const int64_t run = alternation_.run * item;
    const Range wanted{offset, offset + std::ssize(into)};
    std::string bytes;
    for (const int64_t side : {0, 1}) {
      // How many of this side's bytes come before a place in the result.
      const auto before = [&](int64_t at) {
        return at / (2 * run) * run + std::clamp<int64_t>(at % (2 * run) - side * run, 0, run);
      };
      const Range own{before(wanted.begin), before(wanted.end)};
      if (own.empty()) continue;
      const Range elements{own.begin / item, divide_up(own.end, item)};
      bytes.resize(elements.size() * item);
      read_elements(alternation_.views.at(side), elements, bytes.data(), read);
      for (int64_t at = own.begin; at < own.end;) {
        const int64_t count = std::min(run - at % run, own.end - at);
        bytes.copy(&into[(at / run * 2 + side) * run + at % run - offset], count, at - elements.begin * item);
        at += count;
      }
    }
  }

 private:
  const Alternation& alternation_;
};

class AlternatingMaker final : public Maker {
 public:
  explicit AlternatingMaker(Alternation alternation) : alternation_(std::move(alternation)) {}

  [[nodiscard]] std::vector<RecordId> inputs() const override {
    return {alternation_.views[0].record, alternation_.views[1].record};
  }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override {
    return std::make_unique<AlternatingCursor>(alternation_);
  }
  [[nodiscard]] int64_t cursor_bytes() const override { return 0; }

 private:
  Alternation alternation_;
};

template <DType stored, int amount>
void add_amount(std::span<const char* const> operands, char* into, size_t count) {
  std::vector<float> values(count);
  if constexpr (stored == DType::float32) {
    std::memcpy(values.data(), operands[0], count * sizeof(float));
  } else {
    cast_elements(stored, operands[0], DType::float32, reinterpret_cast<char*>(values.data()), std::ssize(values));
  }
  for (float& value : values) value += amount;
  std::memcpy(into, values.data(), count * sizeof(float));
}

template <DType stored>
ElementFunction adding_one(bool is_minus) {
  return is_minus ? add_amount<stored, -1> : add_amount<stored, 1>;
}

}  // namespace

Tensor plus_one(const Tensor& tensor, bool is_minus, Catalog& catalog) {
  using enum DType;
  Tensor operand = tensor;
  if (!tensor.pieces.empty()) operand.dtype = tensor.pieces.front().stored;
  const ElementFunction function = operand.dtype == float32    ? adding_one<float32>(is_minus)
                                   : operand.dtype == bfloat16 ? adding_one<bfloat16>(is_minus)
                                   : operand.dtype == float16  ? adding_one<float16>(is_minus)
                                                               : nullptr;
  if (function == nullptr)
    throw input_error("expected float32, bfloat16 or float16 for '{}', to which a rule adds, found {}", tensor.key(),
                      name_of(operand.dtype));
  Tensor result = computed({&operand, 1}, float32, function, catalog);
  result.dtype = tensor.dtype;
  result.rule = tensor.rule;
  return result;
}

Tensor alternate(const Tensor& even, const Tensor& odd, size_t axis, Catalog& catalog) {
  Tensor result{.name = even.name, .slot = even.slot, .dtype = even.dtype, .shape = even.shape, .rule = even.rule};
  result.shape[axis] *= 2;
  for (const Piece& first : even.pieces) {
    for (const Piece& second : odd.pieces_near(first.box())) {
      Box box = intersect(first.box(), second.box());
      if (box.count() == 0) continue;
      if (first.stored != second.stored || first.signs != second.signs)
        throw input_error("the halves of '{}' are stored in different ways, so they cannot be interleaved", even.key());
      Alternation alternation{{view_within(first, box), view_within(second, box)}, dense_strides(box.shape)[axis]};
      box.origin[axis] *= 2;
      box.shape[axis] *= 2;
      const FileId made = catalog.add_maker(std::make_shared<AlternatingMaker>(std::move(alternation)));
      View view =
          View::dense(catalog.add({0, box.count() * item_bytes(first.stored), made}), 0, first.stored, box.shape);
      view.signs = first.signs;
      result.pieces.emplace_back(view, box.origin);
    }
  }
  result.finish();
  return result;
}

Tensor computed(std::span<const Tensor> operands, DType dtype, ElementFunction function, Catalog& catalog) {
  const Tensor& first = operands.front();
  Tensor result{.name = first.name,
                .slot = first.slot,
                .dtype = dtype,
                .shape = first.shape,
                .tied_to = first.tied_to,
                .is_padded = first.is_padded};
  std::vector<const Piece*> meeting;
  const std::function<void(const Box&)> add_within = [&](const Box& box) {
    if (box.count() == 0) return;
    if (meeting.size() < operands.size()) {
      const Tensor& operand = operands[meeting.size()];
      for (const Piece& piece : operand.pieces_near(box)) {
        if (operand.shape != first.shape || piece.stored != operand.dtype || piece.signs != Signs())
          throw input_error("'{}' is not stored as {} values of shape {}", operand.key(), name_of(operand.dtype),
                            to_string(first.shape));
        meeting.push_back(&piece);
        add_within(intersect(box, piece.box()));
        meeting.pop_back();
      }
      return;
    }
    Computation computation{{}, item_bytes(dtype), function};
    for (const Piece* piece : meeting) computation.operands.push_back(view_within(*piece, box));
    const FileId made = catalog.add_maker(std::make_shared<ComputingMaker>(std::move(computation)));
    result.add(View::dense(catalog.add({0, box.count() * item_bytes(dtype), made}), 0, dtype, box.shape), box.origin);
  };
  add_within(Box::whole(first.shape));
  result.finish();
  return result;
}

}  // namespace reshard
