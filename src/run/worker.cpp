#include "run/worker.hpp"

#include "base/checksums.hpp"
#include "run/place.hpp"

namespace reshard {
namespace {

KnownCrc at_target(const Transfer& transfer, uint32_t crc) {
  return {{transfer.target_offset, transfer.target_offset + transfer.packed_bytes()}, crc};
}

}  // namespace

void Worker::fill(std::span<const Transfer> transfers, char* target, BlockChecksums& checksums) {
  int64_t staged_bytes = 0;
  for (const Transfer& transfer : transfers) staged_bytes += transfer.lands_as_packed() ? 0 : transfer.packed_bytes();
  char* staging = packed_.at_least(staged_bytes);

  std::vector<SliceRead> reads;
  reads.reserve(transfers.size());
  for (const Transfer& transfer : transfers) {
    const bool straight = transfer.lands_as_packed();
    reads.push_back({transfer.slice(), straight ? target + transfer.target_offset : staging, transfer.is_transposed()});
    if (!straight) staging += transfer.packed_bytes();
  }
  reader.read(reads);

  for (size_t i = 0; i < transfers.size(); ++i) {
    if (!transfers[i].lands_as_packed()) {
      place_and_count(transfers[i], reads[i].into, target);
    } else if (const auto crc = reads[i].crc) {
      checksums.crcs.push_back(at_target(transfers[i], *crc));
    }
  }
}

void Worker::take_in(const Transfer& transfer, char* arrived, char* target, BlockChecksums& checksums) {
  if (catalog_.records[transfer.record].crc != 0) {
    Reading& reading = checksums.readings.emplace_back(Reading{transfer.record});
    if (const Slice slice = transfer.slice(); slice.loops.empty()) {
      reading.crc = crc32_of({arrived, static_cast<size_t>(slice.run_bytes)});
      reading.range = {slice.offset_bytes, slice.offset_bytes + slice.run_bytes};
      if (transfer.lands_as_packed()) checksums.crcs.push_back(at_target(transfer, reading.crc));
    }
  }
  place_and_count(transfer, arrived, target);
}

void Worker::place_and_count(const Transfer& transfer, char* packed, char* target) {
  if (const int64_t count = place(transfer, packed, target, spare_); count != 0)
    overflows.push_back({transfer.record, transfer.source_offset, count});
}

void Worker::finish(Job& job, size_t task, std::span<char> bytes, BlockChecksums checksums) {
  std::ranges::copy(reader.reading_log().take(), std::back_inserter(checksums.readings));
  for (const Reading& reading : checksums.readings) reading_log.add(reading);
  job.finish(task, bytes, std::move(checksums));
}

}  // namespace reshard
