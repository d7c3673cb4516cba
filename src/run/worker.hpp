/// One thread's buffers, and the filling of a block.
#pragma once

#include <span>
#include <vector>

#include "run/job.hpp"
#include "run/slice_reader.hpp"

namespace reshard {

/// Values that a cast has made infinite, by where their transfer began.
struct Overflow {
  RecordId record = 0;
  int64_t offset_bytes = 0;
  int64_t count = 0;
  auto fields() { return std::tie(record, offset_bytes, count); }
};

class Worker {
 public:
  Worker(InputFiles& files, const Catalog& catalog, const ReadGrain& grain, SharedRows* shared_rows = nullptr)
      : reader(files, catalog, grain, shared_rows), catalog_(catalog) {}

  /// Carries out transfers whose files this rank reads.
  void fill(std::span<const Transfer> transfers, char* target, BlockChecksums& checksums);
  /// Carries out one whose packed bytes another rank has sent. Their CRC is taken here, so it covers the way too.
  void take_in(const Transfer& transfer, char* arrived, char* target, BlockChecksums& checksums);
  /// Hands a full buffer to its job.
  void finish(Job& job, size_t task, std::span<char> bytes, BlockChecksums checksums);

  SliceReader reader;
  Buffer block;
  ReadingLog reading_log;  ///< Of the tasks that it has finished.

  std::vector<Overflow> overflows;

 private:
  void place_and_count(const Transfer& transfer, char* packed, char* target);

  const Catalog& catalog_;
  Buffer packed_;
  Buffer spare_;
};

}  // namespace reshard
