/// A block of a transposed matrix needs a few columns of every stored row, and the next block the columns to their
/// right. So a thread reads a wider band, and serves several blocks from it.
#pragma once

#include <optional>
#include <vector>

#include "base/buffer.hpp"
#include "plan/transfer.hpp"

namespace reshard {

class Bands {
 public:
  /// Where a slice's runs lie in memory.
  struct Found {
    const char* first;
    Slice::Loop rows;
  };
  struct Wanted {
    Slice slice;  ///< What to read, and without loops if it is one range.
    char* into;
  };

  explicit Bands(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// For a slice with one loop, as is `add`.
  [[nodiscard]] std::optional<Found> find(const Slice& slice) const;
  /// Makes room for a band around the slice, which the caller must fill. `share` is the part of the capacity that it
  /// may take. Nothing if that is too little to help.
  [[nodiscard]] std::optional<Wanted> add(const Slice& slice, int64_t record_bytes, double share);

  /// The whole rows that a slice's columns are of, with one to spare at each end.
  [[nodiscard]] static Range rows_of(const Slice& slice, int64_t record_bytes);
  /// Forgets all the bands if there is no room for this many more bytes, and tells whether it did.
  bool make_room(int64_t bytes);

 private:
  struct Band {
    RecordId record;
    int64_t offset;
    int64_t stride;  ///< Zero for one range of the record.
    int64_t width;
    Range place;
  };

  int64_t capacity_bytes_;
  std::vector<Band> bands_;
  Buffer memory_;
};

}  // namespace reshard
