#include "pipeline/statistics.hpp"

#include <map>
#include <mutex>

#include "pipeline/damage.hpp"
#include "run/scan_job.hpp"

namespace reshard {

void ExactSum::add(double term) {
  size_t kept = 0;
  for (double part : parts_) {
    if (std::abs(term) < std::abs(part)) std::swap(term, part);
    const double rounded = term + part;
    const double error = part - (rounded - term);
    if (error != 0 && std::isfinite(rounded)) parts_[kept++] = error;
    term = rounded;
  }
  parts_.resize(kept);
  parts_.push_back(term);
}

void ExactSum::add(const ExactSum& other) {
  for (const double part : other.parts_) add(part);
}

double ExactSum::value() const {
  double total = 0;
  for (size_t next = parts_.size(); next-- > 0;) {
    const double rounded = total + parts_[next];
    const double error = parts_[next] - (rounded - total);
    total = rounded;
    if (error == 0) continue;
    // If that was a tie, the parts below it decide.
    const bool leans_further = next > 0 && (error < 0) == (parts_[next - 1] < 0);
    return leans_further && (total + 2 * error) - total == 2 * error ? total + 2 * error : total;
  }
  return total;
}

void Statistics::add(const Sums& sums) {
  counts_.least = std::min(counts_.least, sums.least);
  counts_.greatest = std::max(counts_.greatest, sums.greatest);
  for (const auto count : {&Sums::finite, &Sums::nans, &Sums::infinities, &Sums::zeros}) counts_.*count += sums.*count;
  sum_.add(sums.sum);
  squares_.add(sums.squares);
}

void Statistics::add(const Statistics& other) {
  add(other.counts_);
  sum_.add(other.sum_);
  squares_.add(other.squares_);
}

Value Statistics::to_value() const {
  // Adding zero takes the sign from -0, which would tell in which order the chunks came.
  const auto number = [&](double value) {
    return counts_.finite != 0 && std::isfinite(value) ? Value(value + 0.0) : Value();
  };
  return Value::dict({{"min", number(counts_.least)},
                      {"max", number(counts_.greatest)},
                      {"mean", number(sum_.value() / static_cast<double>(std::max<int64_t>(counts_.finite, 1)))},
                      {"norm", number(std::sqrt(squares_.value()))},
                      {"nan", counts_.nans},
                      {"inf", counts_.infinities},
                      {"zeros", counts_.zeros}});
}

std::vector<Statistics> statistics_of(Workspace& workspace, const Checkpoint& checkpoint,
                                      std::span<const Tensor* const> tensors) {
  std::vector<RegionPair> regions;
  for (const Tensor* tensor : tensors) regions.push_back({Region::whole(*tensor)});
  std::mutex mutex;
  std::map<size_t, Statistics> by_tensor;
  Group& group = workspace.group;
  const Routing routing = workspace.routing_for({&checkpoint});
  Executor executor = workspace.executor_for(routing, {.block_bytes = workspace.block_bytes()});
  ScanJob job(regions, workspace.block_bytes(), group.rank(), group.size(), [&](const ScanChunk& chunk) {
    const Sums sums = sums_of(tensors[chunk.pair]->dtype, chunk.a);
    const std::lock_guard lock(mutex);
    by_tensor[chunk.pair].add(sums);
  });
  executor.run(job);
  const auto damage = explain_damage(executor.check_records(Executor::Scope::used), workspace.inputs, {&checkpoint});
  if (!damage.empty()) throw Error(damage.front());

  struct Found {
    size_t tensor;
    Statistics statistics;
    auto fields() { return std::tie(tensor, statistics); }
  };
  std::vector<Found> mine;
  for (auto& [tensor, statistics] : by_tensor) mine.push_back({tensor, std::move(statistics)});
  std::vector<Statistics> all(tensors.size());
  for (const auto& of_rank : gather(group, mine)) {
    for (const Found& found : of_rank) all[found.tensor].add(found.statistics);
  }
  return all;
}

}  // namespace reshard
