/// The least, greatest, mean and norm of tensors, and how many of their values are NaN, infinite or zero.
#pragma once

#include "kernels/statistics.hpp"
#include "pipeline/workspace.hpp"

namespace reshard {

/// A sum without rounding errors, which therefore does not depend on the order of its terms.
class ExactSum {
 public:
  void add(double term);
  void add(const ExactSum& other);
  /// Rounded to the nearest.
  [[nodiscard]] double value() const;

  auto fields() { return std::tie(parts_); }

 private:
  std::vector<double> parts_;  ///< By rising magnitude, and with no binary digit in common.
};

class Statistics {
 public:
  void add(const Sums& sums);
  void add(const Statistics& other);

  /// `min`, `max`, `mean` and `norm` of the finite values, or None; and `nan`, `inf` and `zeros`.
  [[nodiscard]] Value to_value() const;

  auto fields() { return std::tie(counts_, sum_, squares_); }

 private:
  Sums counts_;
  ExactSum sum_;
  ExactSum squares_;
};

/// Collective. One for each tensor, whose dtype must have sums. Throws if a checksum fails.
[[nodiscard]] std::vector<Statistics> statistics_of(Workspace& workspace, const Checkpoint& checkpoint,
                                                    std::span<const Tensor* const> tensors);

}  // namespace reshard
