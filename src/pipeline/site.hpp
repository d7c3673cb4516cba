/// The destination as this rank sees it: which other ranks see the same folder, and which files belong there.
#pragma once

#include "pipeline/clearance.hpp"
#include "plan/sites.hpp"

namespace reshard {

/// Collective. Finds out by looking, since neither the nodes nor the mounts tell who shares a folder.
[[nodiscard]] Sites find_sites(Group& group, Storage& storage, const std::string& path);

struct Site {
  /// Collective.
  Site(Workspace& run, const Conversion& output, const Destination& place);

  [[nodiscard]] bool is_leader() const { return sites.leader_of(group.rank()) == group.rank(); }
  [[nodiscard]] bool has_files() const { return std::ranges::find(is_here, true) != is_here.end(); }
  [[nodiscard]] const std::vector<int>& ranks() const { return sites.ranks_at(sites.of_rank(group.rank())); }

  /// Collective. Runs `work` on each site's leader, and gives its result to the ranks of that site.
  template <class Work>
  auto from_leader(Work&& work) const {
    if (sites.count() == 1) return from_rank(group, 0, std::forward<Work>(work));
    std::vector<std::string> messages(group.size());
    if (is_leader()) {
      const std::string result = pack(std::forward<Work>(work)());
      for (const int rank : ranks()) messages[rank] = result;
    }
    return unpack<decltype(work())>(group.all_to_all(std::move(messages))[sites.leader_of(group.rank())]);
  }

  /// Collective. Whether it is true on any rank.
  [[nodiscard]] bool anywhere(bool truth) const;
  /// While the result lives, `look` and `clearance` share one listing of a bucket.
  [[nodiscard]] std::shared_ptr<const void> list_once() const {
    return is_leader() ? storage.list_once(destination.path) : nullptr;
  }
  /// Collective.
  [[nodiscard]] Occupancy look() const;
  /// Collective. What has to go so that the files that are `left` can be published.
  [[nodiscard]] Clearance clearance(const Occupancy& occupancy, const std::vector<bool>& left) const;
  /// Leaves out the links to files that other sites have.
  [[nodiscard]] std::vector<Pointer> pointers_here(std::vector<Pointer> pointers) const;
  /// Divides the chosen files among the ranks of the site.
  [[nodiscard]] Partition partition(const std::vector<bool>& chosen) const;

  Workspace& workspace;
  Group& group;
  Storage& storage;
  const Conversion& conversion;
  const Destination& destination;
  Sites sites;
  std::vector<bool> is_here;  ///< For each file of the layout.
  bool is_sequential;         ///< Each file is written from front to back by one rank, as asked or as the mount needs.
  bool is_gathered = false;   ///< All files go to the first site.
  Notes notes;                ///< On what was decided unasked.
};

/// Collective. Names each file that goes without a replacement, on any site, after `verb`.
void note_clearance(const Site& site, const Clearance& clearance, std::string_view verb, Notes& notes);

}  // namespace reshard
