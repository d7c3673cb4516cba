/// Compares pairs of regions, bit for bit, without holding any whole.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "comm/group.hpp"
#include "run/job.hpp"

namespace reshard {

/// Two regions of one shape and dtype.
struct RegionPair {
  Region a;
  Region b;
};

struct Mismatch {
  size_t pair = 0;
  int64_t elements = 0;  ///< How many differ.
  int64_t first = 0;     ///< The first that does, counted in row-major order.
};

/// The pairs form one long stream, which is cut into half blocks. A task holds the same half block of both sides.
class CompareJob final : public Job {
 public:
  CompareJob(std::vector<RegionPair> pairs, Group& group);

  [[nodiscard]] size_t task_count() const override { return static_cast<size_t>(share_.size()); }
  [[nodiscard]] int64_t total_bytes() const override { return 2 * starts_.back(); }
  [[nodiscard]] Task expand(size_t task) override;
  void finish(size_t task, std::span<char> bytes, std::vector<KnownCrc> known) override;

  /// Collective, after the last task. The pairs that differ, in order.
  [[nodiscard]] std::vector<Mismatch> mismatches();

 private:
  /// The part of one pair that a task holds.
  struct Part {
    size_t pair;
    Range elements;
    int64_t offset;
  };

  [[nodiscard]] Range range_of(size_t task) const;
  [[nodiscard]] std::vector<Part> parts_of(Range range) const;
  void add(const Mismatch& mismatch);

  std::vector<RegionPair> pairs_;
  Group& group_;
  std::vector<int64_t> starts_;
  Range share_;
  std::mutex mutex_;
  std::map<size_t, Mismatch> found_;
};

}  // namespace reshard
