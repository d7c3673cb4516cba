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
      // Not an aligned allocation, since glibc cannot use a freed one again for the next of its size.
      bytes_ = std::make_unique_for_overwrite<char[]>(static_cast<size_t>(capacity_) +
                                                      line_bytes);  // NOLINT(*-avoid-c-arrays)
    }
    return data();
  }
  [[nodiscard]] char* data() const {
    return bytes_.get() + -reinterpret_cast<std::uintptr_t>(bytes_.get()) % line_bytes;
  }

 private:
  /// It starts at a cache line, since a vector that lies across two costs two loads.
  static constexpr size_t line_bytes = 64;

  std::unique_ptr<char[]> bytes_;  // NOLINT(*-avoid-c-arrays)
  int64_t capacity_ = 0;
};

}  // namespace reshard
