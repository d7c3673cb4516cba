/// Reads slices into their packed form, in as few calls as it can, and books what it read.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/transfer.hpp"
#include "run/bands.hpp"
#include "run/ledger.hpp"
#include "storage/input_files.hpp"

namespace reshard {

struct SliceRead {
  Slice slice;
  char* into = nullptr;
  bool is_transposed = false;
  std::optional<uint32_t> crc;  ///< Of the packed bytes; set when checking the source has produced it anyway.
};

/// One for each thread.
class SliceReader {
 public:
  /// It may hold `ahead_bytes` that it has read before it was asked to.
  SliceReader(InputFiles& files, const Catalog& catalog, int64_t ahead_bytes)
      : files_(files), catalog_(catalog), bands_(ahead_bytes) {}

  void read(std::span<SliceRead> reads);
  /// Reads a range of a record only for its CRC.
  [[nodiscard]] uint32_t crc_of(RecordId record, Range range);

  [[nodiscard]] Ledger& ledger() { return ledger_; }

 private:
  void read_columns(std::vector<SliceRead*> reads);
  void read_runs(std::vector<SliceRead*> runs);
  void read_strided(RecordId record, int64_t offset, std::span<const Slice::Loop> loops, int64_t run_bytes,
                    char*& into);
  void read_range(RecordId record, Range range, char* into);

  InputFiles& files_;
  const Catalog& catalog_;
  Bands bands_;
  Ledger ledger_;
  Buffer window_;
};

}  // namespace reshard
