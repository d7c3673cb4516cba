#include "pipeline/convert.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "codec/json.hpp"
#include "pipeline/damage.hpp"
#include "plan/partition.hpp"
#include "run/staging.hpp"
#include "run/write_job.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// Runs the plan, checks the source, and returns the CRC of each output file.
std::vector<uint32_t> move_data(Workspace& workspace, const Conversion& conversion, std::optional<WriteTarget> target,
                                Outcome& outcome) {
  const Partition partition(conversion.file_sizes(), workspace.group.size());
  const Routing routing = workspace.routing_for({&conversion.checkpoint});
  Executor executor = workspace.executor_for(routing);
  if (target) outcome.bytes_written = partition.total_bytes();
  WriteJob job(conversion.layout, partition, workspace.group, std::move(target));
  executor.run(job);
  const auto damage =
      explain_damage(executor.check_records(Executor::Scope::used), workspace.inputs, {&conversion.checkpoint});
  if (!damage.empty()) throw Error(damage.front());
  outcome.transport = routing.transport();
  outcome.bytes_sent += executor.bytes_sent();
  return job.complete(workspace.inputs.threads);
}

/// Where the source has no checksums, two steps of one run can have one fingerprint. Only the data can tell then.
bool is_done(Workspace& workspace, const Conversion& conversion, const Occupancy& occupancy, Outcome& outcome) {
  if (occupancy.finished_crcs.empty()) return false;
  return !conversion.has_unchecked_data ||
         move_data(workspace, conversion, std::nullopt, outcome) == occupancy.finished_crcs;
}

void create_files(Workspace& workspace, const Manifest& manifest, const WriteTarget& target) {
  Group& group = workspace.group;
  if (!target.storage.look_up(target.folder)) {
    throw Error(
        ErrorKind::usage, target.folder,
        fmt::format(
            "rank {} cannot see this folder, which rank 0 has made; write to a file system that all the ranks share",
            group.rank()));
  }
  const Range mine = chunk_of(std::ssize(manifest.files), group.size(), group.rank());
  parallel_for(mine.size(), workspace.inputs.threads, [&](size_t i, int /*thread*/) {
    const Manifest::File& file = manifest.files[mine.begin + i];
    const std::string path = join_path(target.folder, file.name);
    if (!parent_of(file.name).empty()) target.storage.make_folder(parent_of(path));
    const std::unique_ptr<File> created = target.storage.create(path, file.size);
    if (file.size == 0 && target.durability == Durability::synced) created->sync();
    created->close();
  });
  group.barrier();
}

void publish(Staging& staging, const Conversion& conversion, const Occupancy& occupancy, const WriteTarget& target) {
  const auto write = [&](const std::string& name, const std::string& text) {
    const std::unique_ptr<File> file = target.storage.create(join_path(target.folder, name), std::ssize(text));
    file->write(0, text);
    if (target.durability == Durability::synced) file->sync();
    file->close();
  };
  write(occupancy.manifest_file, to_json(to_value(conversion.manifest)) + "\n");
  std::vector<std::string> pointers;
  for (const auto& [name, text] : conversion.layout.pointers) write(pointers.emplace_back(name), text);

  for (const std::string& name : occupancy.in_place) target.storage.remove(join_path(target.folder, name));
  std::vector<std::string> last{occupancy.manifest_file};
  for (const OutputFile& output : conversion.layout.files) {
    if (output.is_marker) last.push_back(output.name);
  }
  staging.publish(last, occupancy.in_the_way, pointers);
}

/// Rank 0 alone holds the staging folder. After a failure no rank is still writing when it is removed, and no rank
/// goes on before that.
void with_staging(Group& group, Storage& storage, const Destination& destination,
                  const std::function<void(std::optional<Staging>&)>& work) {
  std::optional<Staging> staging;
  std::exception_ptr failure;
  try {
    together(group, [&] {
      if (group.rank() == 0) staging.emplace(storage, destination.path, destination.durability);
      work(staging);
    });
  } catch (const SharedError&) {
    failure = std::current_exception();
  }
  staging.reset();
  group.barrier();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Outcome convert(Workspace& workspace, Conversion& conversion, Destination destination) {
  Group& group = workspace.group;
  Storage& storage = workspace.inputs.storage;
  destination.path = without_trailing_slashes(destination.path);
  const auto look = [&] { return from_rank(group, 0, [&] { return survey(storage, destination, conversion); }); };

  // Looking needs no lock, so a finished output may be read-only.
  if (group.rank() == 0 && Staging::is_pending(storage, destination.path)) {
    const Staging mended(storage, destination.path, destination.durability);
  }
  Occupancy occupancy = look();
  Outcome outcome;
  outcome.was_done = !destination.overwrite && is_done(workspace, conversion, occupancy, outcome);
  std::vector<uint32_t> crcs = occupancy.finished_crcs;
  const auto record_crcs = [&] {
    for (size_t i = 0; i < crcs.size(); ++i) conversion.manifest.files[i].crc = crcs[i];
  };

  if (outcome.was_done) {
    record_crcs();
  } else {
    check_may_replace(destination, occupancy);
    with_staging(group, storage, destination, [&](std::optional<Staging>& staging) {
      const WriteTarget target{storage, from_rank(group, 0, [&] { return staging->folder(); }), destination.durability};
      create_files(workspace, conversion.manifest, target);
      crcs = move_data(workspace, conversion, target, outcome);
      record_crcs();
      occupancy = look();  // Files may have appeared in the meantime.
      check_may_replace(destination, occupancy);
      if (staging) publish(*staging, conversion, occupancy, target);
    });
  }
  std::array totals{workspace.inputs.files.bytes_read(), outcome.bytes_sent};
  group.sum(totals);
  outcome.bytes_read = totals[0];
  outcome.bytes_sent = totals[1];
  return outcome;
}

Estimate estimate(const Workspace& workspace, const Conversion& conversion, int ranks) {
  FileAccess imagined(ranks);
  if (conversion.source) {
    std::vector<int64_t> sizes(workspace.inputs.files.count());
    for (const SourceFile* file : conversion.source->used()) sizes[file->id] = file->size;
    for (const int64_t size : sizes) imagined.add(size, {});
  }
  const std::array checkpoints{&conversion.checkpoint};
  const Routing routing(ranks == workspace.group.size() ? workspace.inputs.access : imagined, workspace.inputs.catalog,
                        workspace.transport, checkpoints);
  return {routing.transport(), price(conversion.layout, Partition(conversion.file_sizes(), ranks), routing, ranks)};
}

}  // namespace reshard
