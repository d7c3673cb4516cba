#include "run/worker.hpp"

#include "run/place.hpp"

namespace reshard {

std::vector<KnownCrc> Worker::fill(std::span<const Transfer> transfers, char* target) {
  int64_t staged_bytes = 0;
  for (const Transfer& transfer : transfers) staged_bytes += transfer.lands_as_packed() ? 0 : transfer.packed_bytes();
  char* staging = packed.at_least(staged_bytes);

  std::vector<SliceRead> reads;
  reads.reserve(transfers.size());
  for (const Transfer& transfer : transfers) {
    const bool straight = transfer.lands_as_packed();
    reads.push_back({transfer.slice(), straight ? target + transfer.target_offset : staging,
                     transfer.loops.back().target_stride != item_bytes(transfer.wanted)});
    if (!straight) staging += transfer.packed_bytes();
  }
  reader.read(reads);

  std::vector<KnownCrc> known;
  for (size_t i = 0; i < transfers.size(); ++i) {
    const Transfer& transfer = transfers[i];
    if (!transfer.lands_as_packed()) {
      place(transfer, reads[i].into, target, spare);
    } else if (const auto crc = reads[i].crc) {
      known.push_back({{transfer.target_offset, transfer.target_offset + transfer.packed_bytes()}, *crc});
    }
  }
  return known;
}

}  // namespace reshard
