/// One destination path can be a different folder on each node. A *site* is one such folder, with the ranks that see
/// it.
#pragma once

#include <optional>
#include <vector>

#include "model/layout.hpp"

namespace reshard {

/// Sites are numbered in the order of their lowest ranks, as the nodes of a training job are.
class Sites {
 public:
  /// `leaders` has, for each rank, the lowest rank that sees the same folder.
  explicit Sites(const std::vector<int>& leaders);

  [[nodiscard]] int count() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int of_rank(int rank) const { return of_rank_[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_at(int site) const { return ranks_[site]; }
  /// The rank that locks, surveys and publishes for the site of `rank`.
  [[nodiscard]] int leader_of(int rank) const { return ranks_[of_rank(rank)].front(); }

 private:
  std::vector<int> of_rank_;
  std::vector<std::vector<int>> ranks_;
};

/// How the job that will load the output lies on the sites.
struct Scattering {
  std::optional<int> shards_per_site;  ///< By default the shards are dealt out evenly, in runs, as Slurm deals tasks.
  bool gathers = false;                ///< All goes to the first site.
};

/// For each of the layout's files, whether the site gets it: a shard's file goes where that shard will run, and any
/// other file wherever some shard will.
[[nodiscard]] std::vector<bool> files_at(int site, int sites, const Layout& layout, const Scattering& scattering);

}  // namespace reshard
