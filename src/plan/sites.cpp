#include "plan/sites.hpp"

#include <algorithm>

namespace reshard {
namespace {

Range shards_at(int site, int sites, int shards, const Scattering& scattering) {
  if (scattering.gathers || sites == 1) return {0, site == 0 ? shards : 0};
  if (const std::optional<int64_t> each = scattering.shards_per_site) {
    if (*each * sites < shards) {
      throw usage_error("--shards-per-node {} needs {} nodes for {} shards, but the destination lies on {}", *each,
                        divide_up(shards, *each), shards, sites);
    }
    return Range{site * *each, (site + 1) * *each}.within({0, shards});
  }
  const auto first_of = [&](int64_t one) { return one * (shards / sites) + std::min<int64_t>(one, shards % sites); };
  return {first_of(site), first_of(site + 1)};
}

}  // namespace

Sites::Sites(const std::vector<int>& leaders) : of_rank_(leaders.size()) {
  for (int rank = 0; rank < std::ssize(leaders); ++rank) {
    of_rank_[rank] = leaders[rank] == rank ? count() : of_rank_[leaders[rank]];
    if (leaders[rank] == rank) ranks_.emplace_back();
    ranks_[of_rank_[rank]].push_back(rank);
  }
}

std::vector<bool> files_at(int site, int sites, const Layout& layout, const Scattering& scattering) {
  const Range shards = shards_at(site, sites, layout.shards, scattering);
  std::vector<bool> is_here;
  for (const OutputFile& file : layout.files) {
    const int shard = std::min(file.shard.value_or(shards.begin), layout.shards - 1);
    is_here.push_back(!shards.empty() && shard >= shards.begin && shard < shards.end);
  }
  return is_here;
}

}  // namespace reshard
