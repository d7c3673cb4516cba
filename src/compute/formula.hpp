/// Tensors whose values are computed from other tensors, in any layout, when their bytes are needed.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/buffer.hpp"
#include "kernels/arithmetic.hpp"
#include "model/tensor.hpp"

namespace reshard {

/// What a formula needs again and again, such as one factor of a product. The threads load it together and share it,
/// and it lives for as long as one of them keeps it.
class Held {
 public:
  using Load = std::function<void(int64_t part, char* all)>;

  Held(int64_t bytes, int64_t parts);
  /// Returns once all the parts are there.
  const char* complete(const Load& load);

 private:
  struct Part {
    std::mutex mutex;
    bool is_loaded = false;
  };

  Buffer bytes_;
  std::vector<Part> parts_;
};

/// One call of a formula: the elements that are wanted, and the means to read operands.
class Calculation {
 public:
  /// Gives what is held under a key. The last one is kept for the thread's next call.
  using Hold = std::function<Held&(int64_t key, int64_t parts)>;

  const Box& box;
  Range wanted;  ///< Counted in row-major order within the box.
  DType dtype;   ///< Of the result: bfloat16, float32 or float64.
  char* into;
  const Maker::Read& read;
  Hold hold;

  /// Room for `count` values. It is this thread's own until the next call with the same `slot`.
  template <class T>
  [[nodiscard]] std::span<T> room(int slot, int64_t count) const {
    return {reinterpret_cast<T*>(read.room(slot, count * int64_t{sizeof(T)})), static_cast<size_t>(count)};
  }
  /// Reads elements into a slot, in the tensor's dtype.
  [[nodiscard]] const char* fetch(int slot, const Region& region, Range elements) const;
  /// Where some of the wanted elements go.
  [[nodiscard]] Results results(Range elements) const {
    return {dtype, into + (elements.begin - wanted.begin) * item_bytes(dtype), elements.size()};
  }
};

class Formula {
 public:
  virtual ~Formula() = default;
  /// All that the values in a box of the result are computed from.
  [[nodiscard]] virtual std::vector<Region> operands(const Box& box) const = 0;
  /// The size of each thing that it holds.
  [[nodiscard]] virtual int64_t held_bytes() const { return 0; }
  /// The values must depend on nothing but their places.
  virtual void compute(const Calculation& calculation) const = 0;
};

/// Makes computed tensors, so that each value is rounded only once on its way to the output.
struct Computer {
  Catalog& catalog;
  std::optional<DType> asked;  ///< What the tensors will be cast to.

  /// What a formula computes a tensor of that dtype in.
  [[nodiscard]] DType stored_for(DType dtype) const;
  /// A tensor with the name, dtype and shape of `like`. It has a piece for each box, or one if there are none.
  [[nodiscard]] Tensor make(const Tensor& like, const std::shared_ptr<const Formula>& formula,
                            std::vector<Box> boxes = {}) const;
};

/// The same values in another type, for a formula to read.
[[nodiscard]] Tensor in_dtype(Tensor tensor, DType dtype);

/// Each of the rows that `elements` touch, as its number and the columns.
void for_each_row(Range elements, int64_t width, const std::function<void(int64_t, Range)>& visit);

}  // namespace reshard
