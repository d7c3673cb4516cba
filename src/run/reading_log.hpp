/// Keeps account of which parts of which records have been read, and with what CRC.
#pragma once

#include <vector>

#include "model/record.hpp"

namespace reshard {

/// A range of a record with its CRC. An empty one says only that the record was used.
struct Reading {
  RecordId record = 0;
  uint32_t crc = 0;
  Range range;
};

/// Readings that follow one another are joined, so its size goes with the number of records, not of bytes.
class ReadingLog {
 public:
  void add(const Reading& reading);
  /// All the readings, sorted by record and position.
  [[nodiscard]] std::vector<Reading> take();

 private:
  void compact();

  std::vector<Reading> readings_;
  size_t compact_at_ = 4096;
};

}  // namespace reshard
