/// Shows the values of tensors to a function, a little at a time, without holding any whole.
#pragma once

#include <functional>
#include <vector>

#include "run/job.hpp"

namespace reshard {

/// A region is cut only at multiples of this from its start. Digests rest on it, so it never changes.
inline constexpr int64_t scan_chunk_bytes = 256 * kib;

/// One region, or two of one shape and dtype.
struct RegionPair {
  Region a;
  Region b;  ///< Without a tensor, if there is only one.
};

struct ScanChunk {
  size_t pair = 0;
  Range elements;  ///< Counted in row-major order.
  std::string_view a;
  std::string_view b;
};

/// The pairs form one long stream, of which each rank takes a share. A task holds the same range of both sides.
class ScanJob final : public Job {
 public:
  /// `look` is called on several threads at once.
  ScanJob(std::span<const RegionPair> pairs, int64_t block_bytes, int rank, int ranks,
          std::function<void(const ScanChunk&)> look);

  [[nodiscard]] size_t task_count() const override { return static_cast<size_t>(share_.size()); }
  [[nodiscard]] int64_t bytes() const override;
  [[nodiscard]] Task expand(size_t task) override;
  void finish(size_t task, std::span<char> bytes, BlockChecksums checksums) override;

 private:
  /// The part of one pair that a task holds.
  struct Part {
    size_t pair;
    Range elements;
    int64_t offset;
  };

  [[nodiscard]] Range range_of(size_t task) const;
  [[nodiscard]] std::vector<Part> parts_of(Range range) const;

  std::span<const RegionPair> pairs_;
  std::function<void(const ScanChunk&)> look_;
  int64_t sides_;
  int64_t side_bytes_;
  std::vector<int64_t> starts_;
  int64_t end_ = 0;
  Range share_;
};

}  // namespace reshard
