/// Reads slices into their packed form, in as few calls as it can, and books what it read.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "plan/transfer.hpp"
#include "run/bands.hpp"
#include "run/cursor_cache.hpp"
#include "run/reading_log.hpp"
#include "run/shared_rows.hpp"
#include "storage/input_files.hpp"

namespace reshard {

struct SliceRead {
  Slice slice;
  char* into = nullptr;
  bool is_transposed = false;
  bool is_for_another = false;  ///< The rank that gets it takes the CRC, if it is one run.
  std::optional<uint32_t> crc;  ///< Of the packed bytes; set when checking the source has produced it anyway.
};

/// What a call costs, in terms of the bytes that it is better to read than to make another.
struct ReadGrain {
  int64_t window_bytes = 512 * kib;     ///< The longest read that is picked apart afterwards.
  int64_t stride_gap_bytes = 4 * kib;   ///< Inside a record.
  int64_t header_gap_bytes = 192;       ///< Between records: enough for a zip header, but not for another tensor.
  int64_t ahead_bytes = 0;              ///< What may be held before it is asked for.
  int64_t operand_elements = 32 * kib;  ///< Of each operand of a computed tensor, at a time.
};

inline constexpr ReadGrain bucket_grain{4 * mib, 512 * kib, 4 * kib, 0, mib};

class Worker;

/// One for each thread.
class SliceReader {
 public:
  SliceReader(InputFiles& files, const Catalog& catalog, const ReadGrain& grain, SharedRows* shared_rows = nullptr);
  SliceReader(const SliceReader&) = delete;
  SliceReader& operator=(const SliceReader&) = delete;
  ~SliceReader();

  void read(std::span<SliceRead> reads);
  /// Reads a range of a record only for its CRC.
  [[nodiscard]] uint32_t crc_of(RecordId record, Range range);

  [[nodiscard]] ReadingLog& reading_log() { return reading_log_; }

 private:
  [[nodiscard]] bool serve_from_band(const SliceRead& request) const;
  [[nodiscard]] bool shares_rows(const SliceRead& request) const;
  void read_shared(const SliceRead& request, int64_t row_bytes);
  void read_columns(std::vector<SliceRead*> reads);
  void read_runs(std::vector<SliceRead*> runs);
  void read_strided(RecordId record, int64_t offset, std::span<const Slice::Loop> loops, int64_t run_bytes,
                    char*& into);
  void read_file(FileId file, int64_t offset, std::span<const std::span<char>> buffers);
  /// Short reads with gaps between them are not booked, or the log would grow with the data. The check reads them
  /// again.
  void read_range(RecordId record, Range range, char* into, int64_t booked_from_bytes = 32 * kib);
  void read_operand(const Region& region, Range elements, char* into);

  InputFiles& files_;
  const Catalog& catalog_;
  ReadGrain grain_;
  SharedRows* shared_rows_;
  Bands bands_;
  CursorCache cursors_;
  bool has_renewed_bands_ = false;
  ReadingLog reading_log_;
  Buffer window_;
  std::array<Buffer, 3> rooms_;
  std::unique_ptr<Worker> for_operands_;  ///< It has buffers of its own, since this reader's are in use meanwhile.
};

}  // namespace reshard
