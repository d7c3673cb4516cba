#include "run/bands.hpp"

#include <algorithm>

namespace reshard {

std::optional<Bands::Found> Bands::find(const Slice& slice) const {
  const Slice::Loop rows = slice.loops.front();
  for (const Band& band : bands_) {
    const int64_t distance = slice.offset_bytes - band.offset;
    if (band.record != slice.record || distance < 0 || (band.stride != 0 && band.stride != rows.stride_bytes)) continue;
    const int64_t column = band.stride == 0 ? distance : distance % band.stride;
    const int64_t first = band.stride == 0 ? distance : distance / band.stride * band.width + column;
    const int64_t stride = band.stride == 0 ? rows.stride_bytes : band.width;
    if (column + slice.run_bytes > band.width ||
        first + (rows.count - 1) * stride + slice.run_bytes > band.place.size())
      continue;
    return Found{memory_.data() + band.place.begin + first, {rows.count, stride}};
  }
  return std::nullopt;
}

Range Bands::rows_of(const Slice& slice, int64_t record_bytes) {
  const Slice::Loop rows = slice.loops.front();
  return Range{slice.offset_bytes - rows.stride_bytes, slice.offset_bytes + (rows.count + 1) * rows.stride_bytes}
      .within({0, record_bytes});
}

bool Bands::make_room(int64_t bytes) {
  if (bands_.empty() || bands_.back().place.end + bytes <= capacity_bytes_) return false;
  bands_.clear();
  return true;
}

std::optional<Bands::Wanted> Bands::add(const Slice& slice, int64_t record_bytes, double share) {
  const Slice::Loop rows = slice.loops.front();
  const auto budget = static_cast<int64_t>(static_cast<double>(capacity_bytes_) * share);
  // All of the rows if they fit, since one long read is also checked on the way.
  const Range all = rows_of(slice, record_bytes);
  Slice wanted{slice.record, all.begin, all.size()};
  if (all.size() > budget) {
    // The block may begin with the end of the column to the left.
    constexpr int64_t largest_item = 16;
    wanted.offset_bytes = std::max<int64_t>(slice.offset_bytes - largest_item, 0);
    wanted.run_bytes = std::min({budget / rows.count, rows.stride_bytes,
                                 record_bytes - wanted.offset_bytes - (rows.count - 1) * rows.stride_bytes});
    wanted.loops = {rows};
    if (wanted.run_bytes < slice.run_bytes + 2 * largest_item) return std::nullopt;
  }
  make_room(wanted.packed_bytes());
  const int64_t begin = bands_.empty() ? 0 : bands_.back().place.end;
  bands_.push_back({slice.record,
                    wanted.offset_bytes,
                    wanted.loops.empty() ? 0 : rows.stride_bytes,
                    wanted.run_bytes,
                    {begin, begin + wanted.packed_bytes()}});
  return Wanted{wanted, memory_.at_least(capacity_bytes_) + begin};
}

}  // namespace reshard
