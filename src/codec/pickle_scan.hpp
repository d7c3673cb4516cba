/// Steps over a pickle's opcodes without building anything, to spare the reader work on pickles that are huge.
#pragma once

#include <map>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

/// The memo indices that the pickle ever recalls, sorted. Values under other indices need not be kept.
[[nodiscard]] std::vector<size_t> recalled_memo_indices(std::string_view pickle);

/// The opcodes that add a batch of items to a list: all after its MARK, up to and with its APPENDS.
struct Batch {
  size_t length = 0;
  size_t memo_entries = 0;
};

/// Measures batches, for several threads at once. The files of one checkpoint repeat the same batches, so one that was
/// seen before is recognised by its bytes, which is far faster than stepping through it.
class BatchMeter {
 public:
  /// Nothing unless `rest` starts with a batch that numbers its memo entries from `first_memo` on.
  [[nodiscard]] std::optional<Batch> measure(std::string_view rest, size_t first_memo);

 private:
  struct Known {
    std::string bytes;
    size_t memo_entries;
  };

  std::shared_mutex mutex_;
  std::multimap<size_t, Known> by_first_memo_;
  size_t known_bytes_ = 0;
};

/// The opcode that makes the memo entry number `entry` of a batch, if that is a string or a GLOBAL.
[[nodiscard]] std::optional<std::string_view> simple_definition(std::string_view batch, size_t entry);

}  // namespace reshard
