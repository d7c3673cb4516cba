#include "pipeline/convert.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.hpp"
#include "pipeline/file_crcs.hpp"
#include "pipeline/latest.hpp"
#include "pipeline/staged_write.hpp"
#include "run/staging.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

void settle(Destination& destination, const Conversion& conversion) {
  if (destination.path.empty()) throw usage_error("the destination path is empty");
  destination.path = without_trailing_slashes(destination.path);
  destination.shares_folder = destination.shares_folder || (destination.moves_latest && conversion.layout.can_join_run);
  if (!is_url(destination.path)) return;
  destination.is_sequential = false;
  destination.overwrite = false;
}

/// Where the source has no checksums, two steps of one run can have one fingerprint. Only the data can tell then.
std::vector<bool> files_left_to_convert(const Site& site, const Occupancy& occupancy, Outcome& outcome) {
  std::vector<bool> none(site.is_here.size());
  bool is_done = !site.destination.overwrite && !occupancy.finished_crcs.empty();
  if (site.conversion.has_unchecked_data && site.anywhere(is_done)) {
    const std::vector<uint32_t> crcs = crcs_as_planned(site, is_done ? site.is_here : none, outcome);
    for (size_t file = 0; is_done && file < crcs.size(); ++file)
      is_done = !site.is_here[file] || crcs[file] == occupancy.finished_crcs[file];
  }
  return is_done ? none : site.is_here;
}

std::vector<bool> files_left_to_copy(const Site& site, const Occupancy& occupancy, Outcome& outcome) {
  std::vector<bool> left = site.is_here;
  std::vector<bool> doubtful(left.size());
  for (const size_t file : occupancy.alike) doubtful[file] = true;
  for (const size_t file : occupancy.newer) left[file] = doubtful[file] = !site.destination.mirrors_step;
  if (!site.anywhere(std::ranges::find(doubtful, true) != doubtful.end())) return left;
  const std::vector<uint32_t> wanted = crcs_as_planned(site, doubtful, outcome);
  const std::vector<uint32_t> found = crcs_as_stored(site, doubtful, site.destination.path);
  for (size_t file = 0; file < left.size(); ++file)
    left[file] = left[file] && (!doubtful[file] || wanted[file] != found[file]);
  return left;
}

/// What is in the way of the files that are left to write.
Occupancy narrowed(Occupancy occupancy, const Site& site, const std::vector<bool>& left) {
  if (std::ranges::find(left, true) == left.end()) return {};
  std::set<std::string_view> staying;
  for (size_t file = 0; file < left.size(); ++file) {
    if (site.is_here[file] && !left[file]) staying.insert(site.conversion.layout.files[file].name);
  }
  std::erase_if(occupancy.in_the_way, [&](const std::string& name) { return staying.contains(name); });
  return occupancy;
}

/// A run that was killed just after it had published has left its staging folder.
void tidy_up(const Site& site) {
  for (const std::string& root : staging_roots_of(site.destination.path)) {
    if (!site.is_leader() || !site.storage.look_up(root)) continue;
    // One with finished blocks may be of a run that is to replace this output.
    const bool has_blocks = !is_url(root) && !site.storage.list(join_path(root, "new")).empty();
    if (const auto lock = has_blocks ? nullptr : site.storage.try_lock(root))
      site.storage.remove(is_url(root) ? join_path(root, "journal") : root);
  }
}

void sum_over_ranks(const Site& site, Outcome& outcome) {
  std::array totals{site.workspace.inputs.files.bytes_read(), outcome.bytes_sent, outcome.bytes_written,
                    outcome.bytes_resumed};
  site.group.sum(totals);
  std::tie(outcome.bytes_read, outcome.bytes_sent, outcome.bytes_written, outcome.bytes_resumed) =
      std::tuple_cat(totals);
  struct Crossing {
    FileId file;
    int64_t bytes;
    auto fields() { return std::tie(file, bytes); }
  };
  std::vector<Crossing> mine;
  for (const auto& [file, bytes] : std::exchange(outcome.bytes_crossed, {})) mine.push_back({file, bytes});
  for (const auto& of_rank : gather(site.group, mine)) {
    for (const Crossing& crossing : of_rank) outcome.bytes_crossed[crossing.file] += crossing.bytes;
  }
}

}  // namespace

Outcome convert(Workspace& workspace, Conversion& conversion, Destination destination) {
  settle(destination, conversion);
  const Site site(workspace, conversion, destination);
  Outcome outcome{.sites = site.sites.count()};
  if (site.is_leader() && is_half_published(site.storage, destination.path))
    stage_on_disk(site.storage, destination.path, destination.durability)->keep();

  // Looking needs no lock, so a finished output may be read-only.
  const Occupancy first = site.look();
  const std::vector<bool> left =
      conversion.is_copy() ? files_left_to_copy(site, first, outcome) : files_left_to_convert(site, first, outcome);
  const bool has_work = std::ranges::find(left, true) != left.end();
  check_may_replace(destination, narrowed(first, site, left));
  check_latest(site);
  for (const auto& crcs :
       gather(site.group, site.is_leader() && !has_work ? first.finished_crcs : std::vector<uint32_t>())) {
    for (size_t file = 0; file < crcs.size(); ++file) conversion.manifest.files[file].crc = crcs[file];
  }

  outcome.was_done = !site.anywhere(has_work);
  if (outcome.was_done) {
    attempt([&] { tidy_up(site); });
  } else {
    const auto look_again = [&] {
      const Occupancy now = site.look();
      if (has_work && first.finished_crcs.empty() && !now.finished_crcs.empty())
        throw Error(ErrorKind::busy, destination.path, "another run has just written the same output here");
      Occupancy relevant = narrowed(now, site, left);
      check_may_replace(destination, relevant);
      return relevant;
    };
    write_and_publish(site, {left, look_again}, conversion.manifest, outcome);
  }
  move_latest(site, outcome.notes);
  workspace.laps.end("publish");
  sum_over_ranks(site, outcome);
  if (outcome.bytes_resumed != 0) outcome.notes.remark("resumed after {}", format_size(outcome.bytes_resumed));
  if (outcome.sites > 1) {
    outcome.notes.remark("the destination is {} different folders, as on the nodes' own disks; {}", outcome.sites,
                         destination.scattering.gathers || !conversion.is_sharded
                             ? "all files are in rank 0's"
                             : "each has the shards that its node will load");
  }
  return outcome;
}

void check_destination(Workspace& workspace, const Conversion& conversion, Destination destination) {
  settle(destination, conversion);
  const Site site(workspace, conversion, destination);
  Occupancy occupancy = site.look();
  std::vector<bool> left = site.is_here;
  for (const size_t file : occupancy.alike) left[file] = false;
  if (occupancy.finished_crcs.empty()) check_may_replace(destination, narrowed(occupancy, site, left));
  check_latest(site);
  site.group.barrier();
}

Estimate estimate(const Workspace& workspace, const Conversion& conversion, int ranks, const FlowVisitor& visit) {
  FileAccess imagined(ranks);
  std::vector<int64_t> sizes(workspace.inputs.files.count());
  for (const SourceFile* file : conversion.source_files()) sizes[file->id] = file->size;
  for (const int64_t size : sizes) imagined.add(size, {});
  const std::array checkpoints{&conversion.checkpoint};
  const Routing routing(ranks == workspace.group.size() ? workspace.inputs.access : imagined, workspace.inputs.catalog,
                        workspace.transport(), checkpoints);
  std::vector<FileToWrite> files;
  for (const int64_t size : conversion.file_sizes()) files.push_back({size, workspace.block_bytes()});
  Partition::Team everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  return {routing.transport(),
          price(conversion.layout, Partition(std::move(files), {everyone}), routing, ranks, visit)};
}

}  // namespace reshard
