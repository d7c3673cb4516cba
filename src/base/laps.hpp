/// The time that each phase of a run has taken.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/periodic.hpp"

namespace reshard {

class Laps {
 public:
  using Lap = std::pair<std::string_view, Seconds>;

  /// Adds the time since the last call to that of `phase`, which is a literal.
  void end(std::string_view phase) {
    auto lap = std::ranges::find(laps_, phase, &Lap::first);
    if (lap == laps_.end()) lap = laps_.emplace(lap, phase, 0);
    const auto now = std::chrono::steady_clock::now();
    lap->second += now - std::exchange(last_, now);
  }
  [[nodiscard]] const std::vector<Lap>& all() const { return laps_; }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::vector<Lap> laps_;
};

}  // namespace reshard
