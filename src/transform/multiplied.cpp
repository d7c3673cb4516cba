#include "transform/multiplied.hpp"

#include <algorithm>
#include <map>

#include "base/errors.hpp"
#include "kernels/cast.hpp"

namespace reshard {
namespace {

constexpr int64_t product_bytes = sizeof(float);

/// One product for each element of a record, from the byte `first` on.
struct Multiplication {
  RecordId record;
  int64_t first;
  DType stored;
  float factor;
};

class MultiplyingCursor final : public Maker::Cursor {
 public:
  explicit MultiplyingCursor(const Multiplication& work) : work_(work) {}

  [[nodiscard]] Range reach() const override { return {}; }

  void make(int64_t offset, std::span<char> into, const Maker::Read& read) override {
    const int64_t item = item_bytes(work_.stored);
    const Range elements{offset / product_bytes, divide_up(offset + std::ssize(into), product_bytes)};
    std::string operand(elements.size() * item, '\0');
    read.bytes(work_.record, work_.first + elements.begin * item, operand);
    std::vector<float> values(elements.size());
    char* bytes = reinterpret_cast<char*>(values.data());
    if (work_.stored == DType::float32) {
      operand.copy(bytes, operand.size());
    } else {
      cast_elements(work_.stored, operand.data(), DType::float32, bytes, elements.size());
    }
    for (float& value : values) value *= work_.factor;
    std::copy_n(bytes + offset % product_bytes, into.size(), into.data());
  }

 private:
  const Multiplication& work_;
};

class MultiplyingMaker final : public Maker {
 public:
  explicit MultiplyingMaker(const Multiplication& work) : work_(work) {}

  [[nodiscard]] std::vector<RecordId> inputs() const override { return {work_.record}; }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override { return std::make_unique<MultiplyingCursor>(work_); }
  [[nodiscard]] int64_t cursor_bytes() const override { return 0; }

 private:
  Multiplication work_;
};

}  // namespace

Tensor multiplied(const Tensor& tensor, float factor, Catalog& catalog) {
  Tensor result = tensor;
  result.replicas.clear();
  std::map<std::tuple<RecordId, int64_t, DType>, RecordId> products;
  for (Piece& piece : result.pieces) {
    const int64_t item = item_bytes(piece.stored);
    if (!is_castable(piece.stored) || item > product_bytes)
      throw input_error("expected float32, bfloat16 or float16 for '{}', which a rule multiplies, found {}",
                        tensor.key(), name_of(piece.stored));
    const Multiplication work{piece.record, piece.offset_bytes % item, piece.stored, factor};
    const auto [product, is_new] = products.try_emplace({work.record, work.first, work.stored});
    if (is_new) {
      product->second = catalog.add({0, (catalog.records[work.record].length - work.first) / item * product_bytes,
                                     catalog.add_maker(std::make_shared<MultiplyingMaker>(work))});
    }
    piece.record = product->second;
    piece.stored = DType::float32;
    piece.offset_bytes = piece.offset_bytes / item * product_bytes;
    for (Piece::Axis& axis : piece.axes) axis.stride_bytes = axis.stride_bytes / item * product_bytes;
  }
  return result;
}

}  // namespace reshard
