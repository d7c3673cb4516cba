/// Operations on a whole `Value` tree. They cope with shared and cyclic containers, and refuse endless nesting.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model/value.hpp"

namespace reshard {

inline constexpr int max_nesting = 400;

/// Counts one level of a recursive walk.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    if (depth_ == max_nesting) throw input_error("values are nested more than {} deep", max_nesting);
    ++depth_;
  }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

/// Calls `visitor` on `root` and everything under it, parents first; on a shared container only once.
void visit(const Value& root, const std::function<void(const Value&)>& visitor);

/// A copy of `root` in which each value that `replace` has an answer for is exchanged for that answer.
[[nodiscard]] Value rewrite(const Value& root, const std::function<std::optional<Value>(const Value&)>& replace);

/// Where two trees first differ, as in "['lr']: 0.1 and 0.2"; nothing if they are equal. Dicts may differ in order.
/// `same_tensor`, if given, decides for two tensors in the same place, in place of their positions.
[[nodiscard]] std::optional<std::string> first_difference(
    const Value& a, const Value& b, const std::function<bool(size_t, size_t)>& same_tensor = nullptr);

/// How many values there would be if each use of a shared container had a copy of its own; at most `most`.
[[nodiscard]] int64_t expanded_count(const Value& root, int64_t most);

/// A hash of the content and order of a tree. `hash_tensor`, if given, stands in for a tensor's position.
[[nodiscard]] uint64_t hash_tree(const Value& root, const std::function<uint64_t(size_t)>& hash_tensor = nullptr);

}  // namespace reshard
