/// How far the writing of an output has got: all that is needed to go on without looking at what was written.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "run/reading_log.hpp"
#include "run/seal.hpp"

namespace reshard {

/// A block with checksums in it that were not known yet when it was filled.
struct OpenBlock {
  Range range;
  uint32_t crc = 0;  ///< With zeros in its holes.
  std::vector<Hole> holes;

  auto fields() { return std::tie(range, crc, holes); }
};

struct Receipt {
  int64_t part = 0;
  std::string text;

  auto fields() { return std::tie(part, text); }
};

/// Of some blocks of one file. CRC shares add up by XOR, so the progress of different blocks adds up in any order.
struct FileProgress {
  size_t file = 0;
  std::vector<Range> done;
  uint32_t crc_share = 0;
  std::vector<SealShare> seals;
  std::vector<OpenBlock> open;
  std::vector<Receipt> receipts;  ///< For uploads.

  void add(FileProgress more);
  /// Sorts `done` and `seals`, and joins what can be joined.
  void compact();
  /// What is not done of `range`. It must have been compacted.
  [[nodiscard]] std::vector<Range> rest_of(Range range) const;

  auto fields() { return std::tie(file, done, crc_share, seals, open, receipts); }
};

struct Progress {
  std::vector<FileProgress> files;  ///< Sorted by their numbers.
  std::vector<Reading> readings;    ///< What was read for those blocks.

  FileProgress& of(size_t file);
  [[nodiscard]] const FileProgress* find(size_t file) const;
  void add(Progress more);
  void compact();
  [[nodiscard]] int64_t done_bytes() const;

  auto fields() { return std::tie(files, readings); }
};

}  // namespace reshard
