/// Reads the values of checkpoints, and puts what it finds into words.
#pragma once

#include "pipeline/verify.hpp"

namespace reshard {

struct Scan {
  /// Collective. Also checks the records in `scope`.
  Scan(Workspace& workspace, std::initializer_list<const Checkpoint*> checkpoints, std::vector<RegionPair> regions,
       const TallyOptions& options, Executor::Scope scope);

  /// "3 of 8 elements differ, the first at [0, 1] (...), the largest at ...".
  [[nodiscard]] std::string difference_in(size_t pair) const;
  /// Adds the failed checksums, the tensors with NaN or infinity, and the bytes that were read.
  void report(const VerifyOptions& options, Verdict& verdict) const;

  std::vector<RegionPair> pairs;
  std::vector<Tally> tallies;  ///< Parallel to the pairs.
  std::vector<Error> damage;
  int64_t bytes_read = 0;
};

}  // namespace reshard
