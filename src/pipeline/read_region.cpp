#include "pipeline/read_region.hpp"

#include "pipeline/damage.hpp"

namespace reshard {
namespace {

void check_readable_here(const Inputs& inputs, const Region& region) {
  for (const Piece& piece : region.tensor->pieces_near(region.box)) {
    const auto files = inputs.catalog.files_of(piece.record);
    const auto unseen =
        std::ranges::find_if(files, [&](FileId file) { return !inputs.access.sees(inputs.group.rank(), file); });
    if (unseen == files.end() || intersect(piece.box(), region.box).count() == 0) continue;
    throw Error(ErrorKind::usage, inputs.files.path(*unseen),
                fmt::format("holds a part of '{}', but rank {} cannot see it; open the checkpoint without a "
                            "communicator, or gather it with 'reshard copy'",
                            region.tensor->key(), inputs.group.rank()));
  }
}

void check_whole_records(const Inputs& inputs, const Checkpoint& checkpoint, std::deque<Worker>& workers) {
  ReadingLog all;
  for (Worker& worker : workers) {
    for (const Reading& reading : worker.reader.reading_log().take()) all.add(reading);
  }
  for (const Reading& reading : all.take()) {
    const Record& record = inputs.catalog.records[reading.record];
    if (reading.range.size() == record.length && reading.crc != record.crc)
      throw Error(explain_damage({{reading.record, reading.crc}}, inputs, {&checkpoint}).front());
  }
}

}  // namespace

void read_region(Workspace& workspace, const Checkpoint& checkpoint, const Region& region, char* into) {
  Inputs& inputs = workspace.inputs;
  check_readable_here(inputs, region);
  const int64_t item = item_bytes(region.tensor->dtype);
  const int64_t step = workspace.block_bytes() / item;
  std::deque<Worker> workers;
  for (int i = 0; i < inputs.threads; ++i)
    workers.emplace_back(inputs.files, inputs.catalog, workspace.reads_buckets() ? bucket_grain : ReadGrain());
  parallel_for(
      divide_up(region.box.count(), step), inputs.threads,
      [&](size_t index, int thread) {
        inputs.check_for_stop();
        const Range elements = Range{0, region.box.count()}.within({int64_t(index) * step, int64_t(index + 1) * step});
        std::vector<Transfer> transfers;
        add_transfers(region, elements, 0, transfers);
        BlockChecksums unused;
        workers[thread].fill(transfers, into + elements.begin * item, unused);
      },
      inputs.check_for_stop);
  check_whole_records(inputs, checkpoint, workers);
}

}  // namespace reshard
