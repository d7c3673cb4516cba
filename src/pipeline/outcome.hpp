/// What a conversion has done.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "run/executor.hpp"

namespace reshard {

struct Outcome {
  bool was_done = false;  ///< The destination held this output already, and was left alone.
  Transport transport = Transport::direct;
  int64_t bytes_read = 0;  ///< These are sums over the ranks.
  int64_t bytes_sent = 0;
  int64_t bytes_written = 0;
  int64_t bytes_resumed = 0;  ///< Written by an earlier run.
  /// The bytes of each source file that went from one node to another.
  std::map<FileId, int64_t> bytes_crossed;
  int sites = 1;
  Notes notes;  ///< About this run, and so not for the manifest.
};

}  // namespace reshard
