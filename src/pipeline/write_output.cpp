#include "pipeline/write_output.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "pipeline/beginning.hpp"
#include "pipeline/file_crcs.hpp"
#include "pipeline/latest.hpp"
#include "pipeline/staged_write.hpp"
#include "run/staging.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

void settle(const Storage& storage, Destination& destination, const Conversion& conversion) {
  if (destination.path.empty()) throw usage_error("the destination path is empty");
  destination.path = without_trailing_slashes(destination.path);
  destination.shares_folder = destination.shares_folder || (destination.moves_latest && conversion.layout.can_join_run);
  if (storage.traits(destination.path).can_rename) return;
  destination.is_sequential = false;
  destination.overwrite = false;
}

/// Where the source has no checksums, two steps of one run can have one fingerprint. Only the data can tell then.
std::vector<bool> files_left_to_convert(const Site& site, const Occupancy& occupancy, Outcome& outcome) {
  std::vector<bool> none(site.is_here.size());
  bool is_done = !site.destination.overwrite && !occupancy.finished_crcs.empty();
  if (site.conversion.has_unchecked_data && site.anywhere(is_done)) {
    const std::vector<uint32_t> crcs = crcs_as_planned(site, is_done ? site.is_here : none, outcome);
    for (size_t file = 0; is_done && file < occupancy.finished_crcs.size(); ++file)
      is_done = !site.is_here[file] || crcs[file] == occupancy.finished_crcs[file];
  }
  return is_done ? none : site.is_here;
}

std::vector<bool> files_left_to_copy(const Site& site, const Occupancy& occupancy, Outcome& outcome) {
  std::vector<bool> left = site.is_here;
  std::vector<bool> doubtful(left.size());
  for (const size_t file : occupancy.alike) doubtful[file] = true;
  if (!site.anywhere(std::ranges::find(doubtful, true) != doubtful.end())) return left;
  const std::vector<uint32_t> wanted = crcs_as_planned(site, doubtful, outcome);
  const std::vector<uint32_t> found = crcs_as_stored(site, doubtful, site.destination.path);
  for (size_t file = 0; file < left.size(); ++file)
    left[file] = left[file] && (!doubtful[file] || wanted[file] != found[file]);
  return left;
}

/// Files only leave with a publication. So if the output is there but something must go, a file is written again.
void give_work_for(const Clearance& clearance, const Site& site, std::vector<bool>& left) {
  if (clearance.in_the_way.empty() || std::ranges::find(left, true) != left.end()) return;
  if (!site.conversion.is_copy()) {
    left = site.is_here;
    return;
  }
  const std::vector<int64_t> sizes = site.conversion.file_sizes();
  size_t smallest = std::ranges::find(site.is_here, true) - site.is_here.begin();
  for (size_t file = smallest; file < sizes.size(); ++file) {
    if (site.is_here[file] && sizes[file] < sizes[smallest]) smallest = file;
  }
  left[smallest] = true;
}

/// A run that was killed has left its staging folder, although the output is there.
void tidy_up(const Site& site) {
  const Destination& destination = site.destination;
  const auto exists = [&](const std::string& root) { return site.storage.look_up(root).has_value(); };
  const std::vector<std::string> roots = staging_roots_of(site.storage, destination.path);
  if (!site.is_leader() || std::ranges::none_of(roots, exists)) return;
  if (!site.storage.traits(destination.path).can_rename) {
    if (const auto lock = site.storage.try_lock(roots.front()))
      site.storage.remove(join_path(roots.front(), "journal"));
    return;
  }
  const std::unique_ptr<Staging> staging = stage_on_disk(site.storage, destination.path, destination.durability);
  // The finished blocks of another conversion may be those of a run that is to replace this output.
  if (!site.storage.list(staging->folder()).empty() && !is_of_same_conversion(site, *staging)) staging->keep();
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

Outcome write_output(Workspace& workspace, Conversion& conversion, Destination destination) {
  settle(workspace.destination_storage(), destination, conversion);
  const Site site(workspace, conversion, destination);
  Outcome outcome{.sites = site.sites.count()};
  if (site.is_leader() && is_half_published(site.storage, destination.path))
    stage_on_disk(site.storage, destination.path, destination.durability)->keep();

  // Looking needs no lock, so a finished output may be read-only.
  std::shared_ptr<const void> listing = site.list_once();
  const Occupancy first = site.look();
  std::vector<bool> left =
      conversion.is_copy() ? files_left_to_copy(site, first, outcome) : files_left_to_convert(site, first, outcome);
  const Clearance clearance = site.clearance(first, left);
  listing.reset();
  check_may_replace(site.storage, destination, clearance);
  give_work_for(clearance, site, left);
  const bool has_work = std::ranges::find(left, true) != left.end();
  check_latest(site);
  for (const auto& crcs :
       gather(site.group, site.is_leader() && !has_work ? first.finished_crcs : std::vector<uint32_t>())) {
    for (size_t file = 0; file < crcs.size(); ++file) conversion.manifest.files[file].crc = crcs[file];
  }

  outcome.was_done = !site.anywhere(has_work);
  if (outcome.was_done) {
    attempt([&] { tidy_up(site); });
    note_clearance(site, clearance, "removed", outcome.notes);
  } else {
    outcome.notes.add(site.notes);
    write_and_publish(site, {left, !first.finished_crcs.empty()}, conversion.manifest, outcome);
  }
  // Or the job's next step would find the absence that this run has left in its node's cache.
  attempt([&] { site.storage.refresh(destination.path); });
  move_latest(site, outcome.notes);
  workspace.laps.end("publish");
  sum_over_ranks(site, outcome);
  if (outcome.bytes_resumed != 0) outcome.notes.remark("resumed after {}", format_size(outcome.bytes_resumed));
  if (outcome.sites > 1) {
    outcome.notes.remark(
        "the destination is {} different folders, as on the nodes' own disks; {}", outcome.sites,
        site.is_gathered ? "all files are in rank 0's" : "each has the shards that its node will load");
  }
  return outcome;
}

Notes check_destination(Workspace& workspace, const Conversion& conversion, Destination destination) {
  settle(workspace.destination_storage(), destination, conversion);
  const Site site(workspace, conversion, destination);
  const auto listing = site.list_once();
  const Occupancy occupancy = site.look();
  const bool is_done = !destination.overwrite && !occupancy.finished_crcs.empty();
  std::vector<bool> left = is_done ? std::vector<bool>(site.is_here.size()) : site.is_here;
  for (const size_t file : occupancy.alike) left[file] = false;
  const Clearance clearance = site.clearance(occupancy, left);
  check_may_replace(site.storage, destination, clearance);
  check_latest(site);
  Notes notes = site.notes;
  note_clearance(site, clearance, "would remove", notes);
  return notes;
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
  for (const int64_t size : conversion.file_sizes()) {
    files.push_back({.size = size,
                     .block_bytes = workspace.block_bytes(),
                     .column_set = conversion.layout.files[files.size()].column_set});
  }
  Partition::Team everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  return {routing.transport(),
          price(conversion.layout, Partition(std::move(files), {everyone}), routing, ranks, visit)};
}

}  // namespace reshard
