#include "pipeline/unpacking.hpp"

#include "plan/stream_order.hpp"

namespace reshard {
namespace {

/// Each goes to the rank with the least to do among those that see its file.
std::vector<std::vector<RecordId>> deal_streams(std::span<const RecordId> streams, const Inputs& inputs) {
  std::vector<std::vector<RecordId>> by_rank(inputs.group.size());
  std::vector<int64_t> loads(by_rank.size());
  for (const RecordId stream : streams) {
    const auto files = inputs.catalog.files_of(stream);
    int best = files.empty() ? 0 : inputs.access.owner(files.front());
    for (int rank = 0; rank < inputs.group.size(); ++rank) {
      if (loads[rank] < loads[best] && (files.empty() || inputs.access.sees(rank, files.front()))) best = rank;
    }
    by_rank[best].push_back(stream);
    loads[best] += inputs.catalog.records[stream].length;
  }
  return by_rank;
}

Record unpacked(RecordId stream, Inputs& inputs, const ReadGrain& grain) {
  const Record& record = inputs.catalog.records[stream];
  const auto read_input = [&](RecordId input, int64_t at, std::span<char> into) {
    const Record& packed = inputs.catalog.records[input];
    if (const auto memory = inputs.catalog.bytes_of(input)) {
      memory->copy(into.data(), into.size(), at);
    } else {
      inputs.files.read(packed.file, packed.base + at, into);
    }
  };
  const std::unique_ptr<Maker::Cursor> cursor = inputs.catalog.maker_of(record.file).start();
  std::string tile;
  return inputs.files.spill([&](const std::function<void(std::string_view)>& write) {
    for (int64_t at = 0; at < record.length; at += std::ssize(tile)) {
      inputs.check_for_stop();
      tile.resize(std::min(grain.window_bytes, record.length - at));
      cursor->make(at, tile, {.bytes = read_input, .elements_at_once = grain.operand_elements});
      write(tile);
    }
  });
}

}  // namespace

int64_t unpack_tangled_streams(Workspace& workspace, std::span<const Region> regions) {
  Inputs& inputs = workspace.inputs;
  const std::vector<RecordId> streams = tangled_streams(regions, inputs.catalog);
  if (streams.empty()) return 0;
  const std::vector<std::vector<RecordId>> by_rank = deal_streams(streams, inputs);
  const std::vector<RecordId>& mine = by_rank[inputs.group.rank()];
  const ReadGrain grain = workspace.reads_buckets() ? bucket_grain : ReadGrain();
  std::vector<Record> places(mine.size());
  ParallelLoop loop(mine.size(), inputs.threads,
                    [&](size_t i, int /*thread*/) { places[i] = unpacked(mine[i], inputs, grain); });
  for (int64_t ranks_at_work = 1; ranks_at_work != 0; inputs.group.sum({&ranks_at_work, 1}))
    ranks_at_work = loop.wait_for(std::chrono::milliseconds(200)) ? 0 : 1;
  int64_t bytes = 0;
  auto of_rank = by_rank.begin();
  for (const std::vector<Record>& made : gather(inputs.group, places)) {
    for (size_t i = 0; i < made.size(); ++i) bytes += (inputs.catalog.records[of_rank->at(i)] = made[i]).length;
    ++of_rank;
  }
  return bytes;
}

}  // namespace reshard
