/// A reusable buffer.
#pragma once

#include <memory>

#include "base/arithmetic.hpp"

namespace reshard {

/// It only grows, and is never filled with zeros, so memory that no transfer needs is never touched.
class Buffer {
 public:
  /// Room for `size` bytes. Growing loses the old content.
  char* at_least(int64_t size) {
    if (size > capacity_) {
      bytes_.reset();
      capacity_ = round_up(size, 256 * kib);
      bytes_ = std::make_unique_for_overwrite<char[]>(static_cast<size_t>(capacity_));  // NOLINT(*-avoid-c-arrays)
    }
    return bytes_.get();
  }
  [[nodiscard]] char* data() const { return bytes_.get(); }

 private:
  std::unique_ptr<char[]> bytes_;  // NOLINT(*-avoid-c-arrays)
  int64_t capacity_ = 0;
};

}  // namespace reshard
