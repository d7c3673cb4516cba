#include "compute/formula.hpp"

namespace reshard {
namespace {

class FormulaMaker final : public Maker {
 public:
  FormulaMaker(std::shared_ptr<const Formula> formula, Box box, DType dtype)
      : formula_(std::move(formula)), box_(std::move(box)), dtype_(dtype) {}

  [[nodiscard]] std::vector<RecordId> inputs() const override {
    std::vector<RecordId> records;
    for (const auto& [tensor, box] : formula_->operands(box_)) {
      for (const Piece& piece : tensor->pieces_near(box)) {
        if (intersect(piece.box(), box).count() != 0) records.push_back(piece.record);
      }
    }
    return records;
  }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override { return std::make_unique<FormulaCursor>(*this); }
  /// Four times its size, so that threads keep less of what they are done with than they do of streams.
  [[nodiscard]] int64_t cursor_bytes() const override {
    return formula_->held_bytes() == 0 ? 0 : std::max(4 * formula_->held_bytes(), mib);
  }

 private:
  class FormulaCursor final : public Cursor {
   public:
    explicit FormulaCursor(const FormulaMaker& maker) : maker_(maker) {}

    [[nodiscard]] Range reach() const override { return {0, held_ ? INT64_MAX : 0}; }

    void make(int64_t offset, std::span<char> into, const Read& read) override {
      const int64_t item = item_bytes(maker_.dtype_);
      ensure(offset % item == 0 && std::ssize(into) % item == 0, "whole elements of a computed tensor");
      if (into.empty()) return;
      const auto hold = [&](int64_t key, int64_t parts) -> Held& {
        if (std::exchange(key_, key) != key) held_.reset();
        return *(held_ = maker_.share(key, parts));
      };
      maker_.formula_->compute(
          {maker_.box_, {offset / item, (offset + std::ssize(into)) / item}, maker_.dtype_, into.data(), read, hold});
    }

   private:
    const FormulaMaker& maker_;
    int64_t key_ = 0;
    std::shared_ptr<Held> held_;
  };

  std::shared_ptr<Held> share(int64_t key, int64_t parts) const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Held> held = shared_[key].lock();
    if (!held) shared_[key] = held = std::make_shared<Held>(formula_->held_bytes(), parts);
    return held;
  }

  std::shared_ptr<const Formula> formula_;
  Box box_;
  DType dtype_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::weak_ptr<Held>> shared_;
};

}  // namespace

Held::Held(int64_t bytes, int64_t parts) : parts_(parts) { bytes_.at_least(bytes); }

const char* Held::complete(const Load& load) {
  // First the parts that no other thread is at, and then it waits for those.
  for (const bool waits : {false, true}) {
    for (Part& part : parts_) {
      const auto lock = waits ? std::unique_lock(part.mutex) : std::unique_lock(part.mutex, std::try_to_lock);
      if (!lock || part.is_loaded) continue;
      load(&part - parts_.data(), bytes_.data());
      part.is_loaded = true;
    }
  }
  return bytes_.data();
}

const char* Calculation::fetch(int slot, const Region& region, Range elements) const {
  char* bytes = read.room(slot, elements.size() * item_bytes(region.tensor->dtype));
  read.elements(region, elements, bytes);
  return bytes;
}

/// Any other cast is left to the engine, which reports overflows and may be told to spare a tensor.
DType Computer::stored_for(DType dtype) const {
  return dtype == DType::float64 || (dtype == DType::bfloat16 && asked.value_or(dtype) == dtype) ? dtype
                                                                                                 : DType::float32;
}

Tensor Computer::make(const Tensor& like, const std::shared_ptr<const Formula>& formula, std::vector<Box> boxes) const {
  const DType stored = stored_for(like.dtype);
  Tensor result{.name = like.name, .dtype = stored, .shape = like.shape, .is_padded = like.is_padded};
  if (boxes.empty()) boxes.push_back(Box::whole(like.shape));
  for (const Box& box : boxes) {
    if (box.count() == 0) continue;
    const FileId made = catalog.add_maker(std::make_shared<FormulaMaker>(formula, box, stored));
    result.add(View::dense(catalog.add({0, box.count() * item_bytes(stored), made}), 0, stored, box.shape), box.origin);
  }
  result.finish();
  result.dtype = like.dtype;
  return result;
}

Tensor in_dtype(Tensor tensor, DType dtype) {
  tensor.dtype = dtype;
  return tensor;
}

void for_each_row(Range elements, int64_t width, const std::function<void(int64_t, Range)>& visit) {
  for (int64_t row = elements.begin / width; row * width < elements.end; ++row)
    visit(row, Range{elements.begin - row * width, elements.end - row * width}.within({0, width}));
}

}  // namespace reshard
