/// Finds the rows of a table by the hashes of their keys. It is one flat array, since a table may have millions of
/// rows.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

class HashIndex {
 public:
  void reserve(size_t rows) {
    if (rows + rows / 2 < slots_.size()) return;
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * rows + 1)))) {
      if (slot.row != none) put(slot);
    }
  }

  void add(uint64_t hash, size_t row) {
    ensure(row < none, "fewer than 2^32 rows");
    reserve(++count_);
    put({static_cast<uint32_t>(hash), static_cast<uint32_t>(row)});
  }

  /// A row that was added with this hash, and for which `is_it` holds.
  template <class Test>
  [[nodiscard]] std::optional<size_t> find(uint64_t hash, const Test& is_it) const {
    for (size_t at = hash; !slots_.empty() && slots_[at & (slots_.size() - 1)].row != none; ++at) {
      const Slot slot = slots_[at & (slots_.size() - 1)];
      if (slot.hash == static_cast<uint32_t>(hash) && is_it(size_t{slot.row})) return slot.row;
    }
    return std::nullopt;
  }

 private:
  static constexpr uint32_t none = UINT32_MAX;

  struct Slot {
    uint32_t hash = 0;
    uint32_t row = none;
  };

  void put(Slot slot) {
    size_t at = slot.hash;
    while (slots_[at & (slots_.size() - 1)].row != none) ++at;
    slots_[at & (slots_.size() - 1)] = slot;
  }

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace reshard
