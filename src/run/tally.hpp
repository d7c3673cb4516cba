/// What is found in the values of a pair of regions. The tallies of its chunks add up in any order.
#pragma once

#include "base/checksums.hpp"
#include "run/scan_job.hpp"

namespace reshard {

/// Two floating values count as equal if |a - b| <= absolute + relative x |b|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct Tally {
  struct Difference {
    int64_t element = -1;  ///< Counted in row-major order.
    double a = 0;          ///< Where the dtype is a real number's.
    double b = 0;

    /// Infinite if either is NaN.
    [[nodiscard]] double size() const;
  };

  int64_t differing = 0;
  Difference first;
  Difference largest;
  int64_t non_finite_in_a = 0;
  int64_t non_finite_in_b = 0;
  Hash128 hash;                  ///< Of a.
  std::optional<double> number;  ///< With the hash: the value of a chunk that is one counter.

  void add(const Tally& more);
};

struct TallyOptions {
  std::optional<Tolerance> tolerance;  ///< Without one, values must be equal bit for bit.
  bool hashes = false;
};

[[nodiscard]] Tally tally_of(const ScanChunk& chunk, DType dtype, const TallyOptions& options);

/// Whether a `Difference` has values for this dtype.
[[nodiscard]] inline bool shows_values(DType dtype) {
  return is_castable(dtype) || dtype == DType::int64 || dtype == DType::int32;
}

}  // namespace reshard
