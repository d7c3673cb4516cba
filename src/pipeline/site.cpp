#include "pipeline/site.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/checksums.hpp"
#include "base/process.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr int unknown = -1;

/// An empty file, for the others to look for.
class Probe {
 public:
  Probe(Storage& storage, const std::string& folder)
      : storage_(storage), path_(join_path(folder, fmt::format(".probe-{}{}", random_token(), staging_suffix))) {
    if (!attempt([&] { storage.put(path_, "", Durability::unsynced); })) path_.clear();
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() {
    if (!path_.empty()) attempt([&] { storage_.remove(path_); });
  }

  /// Empty if the folder cannot be written.
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  Storage& storage_;
  std::string path_;
};

/// Ranks that `offer` a probe become the leaders of those that see it. A folder that takes no probe takes no output
/// either, but may hold a finished one, so it counts as shared.
void join_by_probes(Group& group, Storage& storage, const std::string& folder, bool offers, bool looks,
                    std::vector<int>& leaders) {
  std::optional<Probe> probe;
  if (offers) probe.emplace(storage, folder);
  const auto paths = gather(group, probe ? std::vector{probe->path()} : std::vector<std::string>());
  int leader = leaders[group.rank()];
  for (int rank = 0; looks && rank <= group.rank() && leader == unknown; ++rank) {
    if (paths[rank].empty()) continue;
    if (paths[rank].front().empty() && (rank == 0 || rank == group.rank())) leader = 0;
    if (!paths[rank].front().empty() && (rank == group.rank() || storage.look_up(paths[rank].front()))) leader = rank;
  }
  leaders = gather(group, leader);
}

}  // namespace

Sites find_sites(Group& group, Storage& storage, const std::string& path) {
  storage.refresh(path);
  if (group.size() == 1 || storage.traits(path).is_far) return Sites(std::vector<int>(group.size()));
  std::string folder = path;
  while (folder != parent_of(folder) && !storage.look_up(folder)) folder = parent_of(folder);
  // Ranks with one folder on one host surely agree, so the first of them looks for all.
  const std::vector<uint64_t> views = gather(group, hash_of(storage.identity(folder), host_identity()));
  std::map<uint64_t, int> first_with;
  for (int rank = 0; rank < group.size(); ++rank) first_with.emplace(views[rank], rank);
  if (first_with.size() == 1) return Sites(std::vector<int>(group.size()));

  const bool looks = first_with.at(views[group.rank()]) == group.rank();
  std::vector<int> leaders(group.size(), unknown);
  join_by_probes(group, storage, folder, group.rank() == 0, looks, leaders);
  join_by_probes(group, storage, folder, looks && leaders[group.rank()] == unknown, looks, leaders);
  for (int rank = 0; rank < group.size(); ++rank) leaders[rank] = leaders[first_with.at(views[rank])];
  return Sites(leaders);
}

Site::Site(Workspace& run, const Conversion& output, const Destination& place)
    : workspace(run),
      group(run.group),
      storage(run.destination_storage()),
      conversion(output),
      destination(place),
      sites(find_sites(group, storage, place.path)),
      is_sequential(place.is_sequential) {
  if (storage.traits(place.path).can_amend) workspace.fit_to_stripe(storage.disk().mount_of(place.path).stripe_bytes);
  Scattering scattering = place.scattering;
  scattering.gathers = scattering.gathers || !output.is_sharded;
  // On a mounted bucket, each writer uploads its own copy of a whole file, and the last to close wins.
  if (group.size() > 1 && storage.traits(place.path).can_amend &&
      anywhere(storage.disk().mount_of(place.path).kind == Mount::Kind::other)) {
    if (!std::exchange(is_sequential, true))
      notes.remark(
          "each file is written by one rank, since the destination's mount is not known to let several ranks write to "
          "one file");
    if (sites.count() > 1 && !scattering.gathers && !scattering.shards_per_site) {
      scattering.gathers = true;
      notes.remark(
          "the nodes' mounts may show one bucket although they do not see each other's files, so rank 0's node "
          "writes everything; if they are separate disks, give --shards-per-node");
    }
  }
  is_gathered = scattering.gathers;
  is_here = files_at(sites.of_rank(group.rank()), sites.count(), output.layout, scattering);
}

bool Site::anywhere(bool truth) const {
  int64_t count = truth ? 1 : 0;
  group.sum({&count, 1});
  return count != 0;
}

Occupancy Site::look() const {
  return from_leader([&] { return survey(workspace, destination, conversion, is_here); });
}

Clearance Site::clearance(const Occupancy& occupancy, const std::vector<bool>& left) const {
  return from_leader([&] {
    return occupancy.exists ? clearance_for(workspace, destination, conversion, occupancy.manifest_file, is_here, left)
                            : Clearance();
  });
}

std::vector<Pointer> Site::pointers_here(std::vector<Pointer> pointers) const {
  std::set<std::string> elsewhere;
  for (size_t file = 0; file < is_here.size(); ++file) {
    if (!is_here[file]) elsewhere.insert(conversion.layout.files[file].name);
  }
  std::erase_if(pointers, [&](const Pointer& pointer) {
    return pointer.is_link && elsewhere.contains(normalised_path(join_path(parent_of(pointer.name), pointer.target)));
  });
  return pointers;
}

Partition Site::partition(const std::vector<bool>& chosen) const {
  const FileAccess& access = workspace.inputs.access;
  std::vector<Partition::Team> teams{ranks()};
  const auto team_of = [&](size_t file) -> size_t {
    if (conversion.copied_from.empty() || access.all_see(conversion.copied_from[file]->id)) return 0;
    Partition::Team viewers;
    std::ranges::set_intersection(ranks(), access.viewers(conversion.copied_from[file]->id),
                                  std::back_inserter(viewers));
    if (viewers.empty()) return 0;
    const auto index = static_cast<size_t>(std::ranges::find(teams, viewers) - teams.begin());
    if (index == teams.size()) teams.push_back(std::move(viewers));
    return index;
  };
  const bool is_bucket = !storage.traits(destination.path).can_amend;
  const int64_t block_bytes = workspace.block_bytes();
  std::vector<FileToWrite> files;
  for (size_t file = 0; file < chosen.size(); ++file) {
    const int64_t size = chosen[file] ? conversion.manifest.files[file].size : 0;
    files.push_back({size, is_bucket ? part_bytes_for(size) : block_bytes, team_of(file), is_sequential,
                     is_sequential ? std::nullopt : conversion.layout.files[file].column_set});
  }
  return {std::move(files), teams};
}

void note_clearance(const Site& site, const Clearance& clearance, std::string_view verb, Notes& notes) {
  for (const Clearance& of_site : gather(site.group, site.is_leader() ? clearance : Clearance())) {
    for (const std::string& name : of_site.removed) notes.remark("{} '{}', which the output does not have", verb, name);
    for (const std::string& remark : of_site.remarks) notes.remark("{}", remark);
  }
}

}  // namespace reshard
