/// One thread's buffers, and the filling of a block from the files that its rank reads.
#pragma once

#include <span>
#include <vector>

#include "run/job.hpp"
#include "run/slice_reader.hpp"

namespace reshard {

struct Worker {
  Worker(InputFiles& files, const Catalog& catalog, int64_t ahead_bytes) : reader(files, catalog, ahead_bytes) {}

  /// Carries the transfers out, and returns the CRCs that it learnt on the way.
  std::vector<KnownCrc> fill(std::span<const Transfer> transfers, char* target);

  SliceReader reader;
  Buffer block;
  Buffer packed;
  Buffer spare;
};

}  // namespace reshard
