/// The table in which a pickle keeps values in order to use them again.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "model/value.hpp"

namespace reshard {

class PickleMemo {
 public:
  /// With `only`, which is sorted, it keeps no other entries.
  explicit PickleMemo(std::optional<std::vector<size_t>> only) : only_(std::move(only)) {}

  [[nodiscard]] size_t size() const { return size_; }
  void put(size_t index, const Value& value);
  /// Null if there is no such entry. Throws `SkippedTooMuch` if it would take building a skipped batch.
  [[nodiscard]] const Value* get(size_t index);
  /// Counts the next `entries` as made by a batch of opcodes that was not run.
  void skip(std::string_view batch, size_t entries);

 private:
  struct Gap {
    size_t first;
    size_t end;
    size_t all_skipped;  ///< In this gap and those before it.
    std::string_view batch;
  };

  [[nodiscard]] const Gap* last_gap_up_to(size_t index) const;
  [[nodiscard]] std::optional<size_t> slot_of(size_t index) const;

  std::optional<std::vector<size_t>> only_;
  size_t size_ = 0;
  std::vector<Value> slots_;
  std::vector<Gap> gaps_;
  std::map<size_t, Value> recovered_;
};

}  // namespace reshard
