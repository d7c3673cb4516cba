/// Keeps the time and memory that a pickle costs in proportion to its size. docs/limits.md states the numbers.
#pragma once

#include <vector>

#include "model/value.hpp"

namespace reshard {

/// Each call throws an input error once its limit is passed.
class PickleLimits {
 public:
  explicit PickleLimits(size_t pickle_bytes) : bytes_(static_cast<int64_t>(pickle_bytes)) {}

  static void check_stack(size_t size) {
    if (size > most_on_stack) refuse_stack();
  }
  /// Python itself takes no list or dict for a key.
  static void check_key(const Value& key);
  /// The content of `value` is being copied into a new one.
  void count_copy(const Value& value);
  /// `value` is being used once more.
  void count_reuse(const Value& value);
  /// A few bytes can use a list twice, that twice, and so on, until no walk of the tree would ever end.
  void check_expansion(const Value& root) const;

 private:
  static constexpr size_t most_on_stack = size_t{1} << 22;
  [[noreturn]] static void refuse_stack();

  int64_t bytes_;
  int64_t copied_ = 0;
  std::vector<Value> reused_;
};

}  // namespace reshard
