/// Sizes are signed 64-bit numbers everywhere. Those that come from a file go through the checked operations.
#pragma once

#include <cstdint>

#include "base/errors.hpp"

namespace reshard {

using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;

inline constexpr int64_t kib = 1024;
inline constexpr int64_t mib = 1024 * kib;
inline constexpr int64_t gib = 1024 * mib;

[[nodiscard]] inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw input_error("the size {} + {} does not fit in 64 bits", a, b);
  return sum;
}

[[nodiscard]] inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw input_error("the size {} x {} does not fit in 64 bits", a, b);
  return product;
}

[[nodiscard]] constexpr int64_t divide_up(int64_t count, int64_t divisor) {
  return count / divisor + (count % divisor != 0 ? 1 : 0);
}

[[nodiscard]] constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return divide_up(count, multiple) * multiple;
}

/// The half-open range [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  /// The part that lies inside `other`; of size zero if there is none.
  [[nodiscard]] Range within(Range other) const {
    const int64_t first = begin > other.begin ? begin : other.begin;
    const int64_t last = end < other.end ? end : other.end;
    return {first, last > first ? last : first};
  }
  bool operator==(const Range&) const = default;
};

}  // namespace reshard
