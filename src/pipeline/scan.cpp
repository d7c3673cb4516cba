#include "pipeline/scan.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "pipeline/damage.hpp"
#include "pipeline/unpacking.hpp"

namespace reshard {
namespace {

/// "[3, 17]": the place in its tensor of an element that is counted within a box.
std::string position_in(const Box& box, int64_t element) {
  Dims position = box.origin;
  for (size_t axis = box.ndim(); axis-- > 0;) {
    position[axis] += element % box.shape[axis];
    element /= box.shape[axis];
  }
  return to_string(position);
}

}  // namespace

Scan::Scan(Workspace& workspace, std::initializer_list<const Checkpoint*> checkpoints, std::vector<RegionPair> regions,
           const TallyOptions& options, Executor::Scope scope)
    : pairs(std::move(regions)), tallies(pairs.size()) {
  Group& group = workspace.group;
  workspace.laps.end("open");
  struct Found {
    size_t pair;
    Tally tally;
  };
  std::mutex mutex;
  std::map<size_t, Tally> by_pair;
  if (workspace.inputs.catalog.has_streams()) {
    std::vector<Region> in_order;
    for (const RegionPair& pair : pairs) {
      in_order.push_back(pair.a);
      if (pair.b.tensor != nullptr) in_order.push_back(pair.b);
    }
    unpack_tangled_streams(workspace, in_order);
  }
  const Routing routing = workspace.routing_for(checkpoints);
  Executor executor = workspace.executor_for(routing, {.block_bytes = workspace.block_bytes()});
  ScanJob job(pairs, workspace.block_bytes(), group.rank(), group.size(), [&](const ScanChunk& chunk) {
    const Tally tally = tally_of(chunk, pairs[chunk.pair].a.tensor->dtype, options);
    if (!options.hashes && tally.differing + tally.non_finite_in_a + tally.non_finite_in_b == 0) return;
    const std::lock_guard lock(mutex);
    by_pair[chunk.pair].add(tally);
  });
  executor.run(job);
  damage = explain_damage(executor.check_records(scope), workspace.inputs, checkpoints);

  std::vector<Found> mine;
  for (const auto& [pair, tally] : by_pair) mine.push_back({pair, tally});
  for (const auto& of_rank : gather(group, mine)) {
    for (const Found& found : of_rank) tallies[found.pair].add(found.tally);
  }
  bytes_read = workspace.inputs.files.bytes_read();
  group.sum({&bytes_read, 1});
  workspace.laps.end("read");
}

std::string Scan::difference_in(size_t pair) const {
  const Region& region = pairs[pair].a;
  const Tally& tally = tallies[pair];
  std::string text = fmt::format("{} of {} elements differ, the first at {}", tally.differing, region.box.count(),
                                 position_in(region.box, tally.first.element));
  if (!shows_values(region.tensor->dtype)) return text;
  const auto values = [](const Tally::Difference& one) { return fmt::format("({:.9g} and {:.9g})", one.a, one.b); };
  return fmt::format("{} {}, the largest by {:.3g} at {} {}", text, values(tally.first), tally.largest.size(),
                     position_in(region.box, tally.largest.element), values(tally.largest));
}

void Scan::report(const VerifyOptions& options, Verdict& verdict) const {
  std::vector<Finding> failed;
  for (const Error& error : damage) failed.push_back({"checksum", error.path(), error.problem()});
  verdict.findings.insert(verdict.findings.begin(), failed.begin(), failed.end());
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (size_t pair = 0; pair < pairs.size(); ++pair) {
    const Tally& tally = tallies[pair];
    const std::string key = pairs[pair].a.tensor->key();
    if (tally.non_finite_in_a + tally.non_finite_in_b == 0 || !seen.insert(key).second) continue;
    names.push_back(key);
    if (!options.wants_finite) continue;
    verdict.findings.push_back({"non-finite", key,
                                tally.non_finite_in_a != 0
                                    ? fmt::format("NaN or infinity in {}", counted(tally.non_finite_in_a, "element"))
                                    : fmt::format("NaN or infinity in {} of the second checkpoint",
                                                  counted(tally.non_finite_in_b, "element"))});
  }
  if (!options.wants_finite && !names.empty())
    verdict.notes.remark("NaN or infinity in {}; --finite makes that a fault", list_some(names));
  verdict.bytes_read = bytes_read;
}

}  // namespace reshard
