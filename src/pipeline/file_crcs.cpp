#include "pipeline/file_crcs.hpp"

#include <set>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "pipeline/damage.hpp"
#include "pipeline/unpacking.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

void note_overflows(const std::vector<Overflow>& overflows, const Checkpoint& checkpoint, Notes& notes) {
  if (overflows.empty()) return;
  std::map<std::pair<RecordId, int64_t>, const Tensor*> by_start;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    for (const Piece& piece : tensor.pieces) by_start.emplace(std::pair(piece.record, piece.offset_bytes), &tensor);
  }
  std::set<std::string> names;
  int64_t count = 0;
  for (const Overflow& overflow : overflows) {
    count += overflow.count;
    const auto after = by_start.upper_bound({overflow.record, overflow.offset_bytes});
    if (after != by_start.begin() && std::prev(after)->first.first == overflow.record)
      names.insert(std::prev(after)->second->name);
  }
  notes.dropped("{} that overflowed in the cast and became infinite{}; a dtype with a wider range avoids that",
                counted(count, "value"),
                names.empty() ? "" : ", in " + list_some(std::vector(names.begin(), names.end())));
}

/// Whether the piece holds one run of its tensor's elements, in their order and as they are wanted.
bool is_plain_run(const Tensor& tensor, const Piece& piece, const Catalog& catalog) {
  if (piece.stored != tensor.dtype || piece.signs != Signs{} || is_made(catalog.records[piece.record].file))
    return false;
  int64_t least_stride_bytes = 0;
  bool is_cut = false;
  for (size_t axis = piece.axes.size(); axis-- > 0;) {
    const Piece::Axis& own = piece.axes[axis];
    if (own.size > 1 && (is_cut || own.stride_bytes < least_stride_bytes)) return false;
    if (own.size > 1) least_stride_bytes = own.stride_bytes * own.size;
    is_cut = is_cut || own.size != tensor.shape[axis];
  }
  return true;
}

Handling handling_of(const Conversion& conversion, const Routing& routing, const Catalog& catalog) {
  if (conversion.is_copy()) return Handling::whole_files;
  if (routing.needs_exchange()) return Handling::any;
  bool has_only_runs = true;
  conversion.checkpoint.for_each_tensor([&](const Tensor& tensor) {
    has_only_runs = has_only_runs && std::ranges::all_of(tensor.pieces, [&](const Piece& piece) {
                      return is_plain_run(tensor, piece, catalog);
                    });
  });
  return has_only_runs ? Handling::rows : Handling::any;
}

void unpack_for_output(Workspace& workspace, const Conversion& conversion, Notes& notes) {
  if (!workspace.inputs.catalog.has_streams()) return;
  std::vector<Region> regions;
  for (const OutputFile& file : conversion.layout.files)
    std::ranges::copy(file.describe().regions(), std::back_inserter(regions));
  const int64_t bytes = blame(conversion.label(), [&] { return unpack_tangled_streams(workspace, regions); });
  if (bytes != 0)
    notes.remark(
        "{} of compressed chunks went through the --scratch folder, since the output needs them in another order",
        format_size(bytes));
}

}  // namespace

std::vector<Progress> move_data(const Site& site, const WriteJob::Parts& parts, Outcome& outcome, int64_t held_bytes) {
  Workspace& workspace = site.workspace;
  const Conversion& conversion = site.conversion;
  ensure(!workspace.inputs.catalog.has_unseen_records, "every header of the source to have been read");
  workspace.laps.end("prepare");
  unpack_for_output(workspace, conversion, outcome.notes);
  const Routing routing = workspace.routing_for({&conversion.checkpoint});
  Executor executor = workspace.executor_for(routing,
                                             {.block_bytes = parts.partition.largest_block_bytes(),
                                              .handling = handling_of(conversion, routing, workspace.inputs.catalog),
                                              .band_bytes = parts.partition.widest_band_bytes()},
                                             held_bytes);
  if (parts.earlier != nullptr && site.is_leader()) executor.add_readings(parts.earlier->readings);
  WriteJob job(parts, site.group, workspace.inputs.catalog);
  const Progress result = blame(conversion.label(), [&] { return job.run(executor, workspace.inputs.threads); });
  workspace.laps.end("move");
  const auto damage =
      explain_damage(executor.check_records(Executor::Scope::used), workspace.inputs, {&conversion.checkpoint});
  if (!damage.empty()) throw Error(damage.front());

  note_overflows(executor.overflows(), conversion.checkpoint, outcome.notes);
  workspace.laps.end("check");
  outcome.transport = routing.transport();
  outcome.bytes_sent += executor.traffic().sent;
  for (const auto& [file, bytes] : executor.traffic().from_other_nodes) outcome.bytes_crossed[file] += bytes;
  if (parts.journal != nullptr) outcome.bytes_written += job.bytes_written();
  return gather(site.group, result);
}

std::vector<uint32_t> crcs_from(const std::vector<Progress>& by_rank, const std::vector<int>& ranks, size_t files) {
  std::vector<uint32_t> crcs(files);
  for (const int rank : ranks) {
    for (const FileProgress& file : by_rank[rank].files) crcs[file.file] ^= file.crc_share;
  }
  return crcs;
}

std::vector<uint32_t> crcs_as_planned(const Site& site, const std::vector<bool>& chosen, Outcome& outcome) {
  const auto nowhere = files_nowhere();
  return crcs_from(move_data(site, {site.conversion.layout, site.partition(chosen), *nowhere}, outcome), site.ranks(),
                   chosen.size());
}

std::vector<uint32_t> crcs_as_stored(const Site& site, const std::vector<bool>& chosen, const std::string& folder) {
  const Inputs& inputs = site.workspace.inputs;
  const Partition partition = site.partition(chosen);
  const Blocks blocks(partition, partition.shares_of_rank(site.group.rank()));
  struct Reader {
    size_t file = SIZE_MAX;
    std::unique_ptr<FileReader> open;
    Buffer buffer;
    Progress sums;
  };
  std::vector<Reader> readers(inputs.threads);
  parallel_for(blocks.count(), inputs.threads, [&](size_t number, int thread) {
    inputs.check_for_stop();
    const auto [file, block] = blocks[number];
    Reader& reader = readers[thread];
    if (std::exchange(reader.file, file) != file) {
      reader.open = site.storage.open_to_read(join_path(folder, site.conversion.layout.files[file].name), "");
      reader.open->forget_cached();
    }
    for (int64_t at = block.begin; at < block.end; at += bucket_block_bytes) {
      const Range part = block.within({at, at + bucket_block_bytes});
      const std::span<char> bytes(reader.buffer.at_least(part.size()), static_cast<size_t>(part.size()));
      reader.open->read(part.begin, {&bytes, 1});
      reader.sums.of(file).crc_share ^=
          crc32_share(crc32_of({bytes.data(), bytes.size()}), partition.files()[file].size - part.end);
    }
  });
  Progress mine;
  for (Reader& reader : readers) mine.add(std::move(reader.sums));
  return crcs_from(gather(site.group, mine), site.ranks(), chosen.size());
}

}  // namespace reshard
