#include "run/seal.hpp"

#include <algorithm>
#include <array>

#include "base/checksums.hpp"

namespace reshard {
namespace {

/// Walks a block from front to back. Offsets count from the start of the file.
class Sealer {
 public:
  Sealer(const FileContent& content, Range range, std::span<char> bytes, std::vector<KnownCrc> known)
      : seals_(content.seals()),
        range_(range),
        bytes_(bytes),
        known_(std::move(known)),
        position_(range.begin),
        next_seal_(std::ranges::upper_bound(seals_, range.begin, {}, &Range::end) - seals_.begin()) {
    std::ranges::sort(known_, {}, [](const KnownCrc& part) { return part.range.begin; });
  }

  void generate(const Extent& extent) {
    const Range part = extent.range.within(range_);
    char* target = bytes_.data() + (part.begin - range_.begin);
    if (const auto* literal = std::get_if<std::string_view>(&extent.content)) {
      std::copy_n(literal->data() + (part.begin - extent.range.begin), part.size(), target);
    } else if (!std::holds_alternative<const Region*>(extent.content)) {
      std::fill_n(target, part.size(), 0);
    }
    if (const auto* checksum = std::get_if<Extent::Checksum>(&extent.content)) {
      sum_seals_before(part.begin);
      const Hole hole{checksum->seal, extent.range.begin, part};
      if (seals_[hole.seal].begin >= range_.begin) {
        fill_hole(hole, std::ranges::lower_bound(result_.shares, hole.seal, {}, &SealShare::seal)->crc, bytes_,
                  range_.begin);
      } else {
        result_.holes.push_back(hole);
      }
    }
  }

  SealedBlock finish() && {
    sum_seals_before(range_.end);
    advance(range_.end);
    return std::move(result_);
  }

 private:
  /// Sums the block's part of each sealed range that begins before `limit`.
  void sum_seals_before(int64_t limit) {
    for (; next_seal_ < seals_.size() && seals_[next_seal_].begin < limit; ++next_seal_) {
      const Range part = seals_[next_seal_].within(range_);
      if (part.empty()) continue;
      advance(part.begin);
      result_.shares.push_back(
          {next_seal_, crc32_share(advance(part.end), seals_[next_seal_].end - part.end), part.size()});
    }
  }

  /// Takes the bytes up to `end` into the block's CRC, and returns their own.
  uint32_t advance(int64_t end) {
    const Range local{position_ - range_.begin, end - range_.begin};
    uint32_t crc = 0;
    int64_t at = local.begin;
    const auto compute_until = [&](int64_t stop) {
      crc = crc32_of({bytes_.data() + at, static_cast<size_t>(stop - at)}, crc);
    };
    for (; next_known_ < known_.size() && known_[next_known_].range.begin < local.end; ++next_known_) {
      const KnownCrc& part = known_[next_known_];
      if (part.range.end > local.end) continue;  // It crosses the edge of a seal, so it is of no use.
      compute_until(part.range.begin);
      crc = crc32_share(crc, part.range.size()) ^ part.crc;
      at = part.range.end;
    }
    compute_until(local.end);
    result_.crc = crc32_share(result_.crc, local.size()) ^ crc;
    position_ = end;
    return crc;
  }

  const std::vector<Range>& seals_;
  Range range_;
  std::span<char> bytes_;
  std::vector<KnownCrc> known_;  ///< Their ranges count from the start of the block.
  int64_t position_;
  size_t next_seal_;
  size_t next_known_ = 0;
  SealedBlock result_;
};

}  // namespace

SealedBlock seal_block(const FileContent& content, Range range, std::span<char> bytes, std::vector<KnownCrc> known) {
  Sealer sealer(content, range, bytes, std::move(known));
  for (const Extent& extent : content.extents_in(range)) sealer.generate(extent);
  return std::move(sealer).finish();
}

void fill_hole(const Hole& hole, uint32_t crc, std::span<char> bytes, int64_t offset) {
  for (int64_t at = hole.range.begin; at < hole.range.end; ++at) {
    bytes[at - offset] = static_cast<char>(crc >> (8 * (at - hole.checksum_offset)));
  }
}

uint32_t share_of_hole(const Hole& hole, uint32_t crc, int64_t end) {
  std::array<char, 4> bytes{};
  const std::string_view part(bytes.data(), static_cast<size_t>(hole.range.size()));
  const uint32_t of_zeros = crc32_of(part);
  fill_hole(hole, crc, bytes, hole.range.begin);
  return crc32_share(of_zeros ^ crc32_of(part), end - hole.range.end);
}

}  // namespace reshard
