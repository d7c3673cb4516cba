#include "storage/drop_behind.hpp"

#include <algorithm>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace reshard {
namespace {

/// Shorter reads are of metadata or of a matrix's columns, whose pages will be wanted again.
constexpr int64_t bulk_read_bytes = 32 * kib;
constexpr int64_t drop_bytes = 16 * mib;

/// Looks at a few pages, and reads none. Linux calls all pages cached to one who may not write the file.
bool is_mostly_cached(int descriptor) {
  constexpr int64_t samples = 16;
  const int64_t page = ::sysconf(_SC_PAGESIZE);
  const int64_t size = ::lseek(descriptor, 0, SEEK_END);
  void* map = size <= 0 ? MAP_FAILED : ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, descriptor, 0);
  if (map == MAP_FAILED) return true;
  int64_t cached = 0;
  for (int64_t i = 0; i < samples; ++i) {
    unsigned char state = 1;
    ::mincore(static_cast<char*>(map) + size / samples * i / page * page, page, &state);
    cached += state & 1;
  }
  ::munmap(map, size);
  return cached > samples * 3 / 4;  // Reading the metadata has brought some in.
}

}  // namespace

DropBehind::~DropBehind() {
  if (found_ == Found::cold) ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

void DropBehind::will_read(Range range) {
  if (range.size() < bulk_read_bytes) return;
  const std::lock_guard lock(mutex_);
  if (found_ == Found::nothing_yet) found_ = is_mostly_cached(descriptor_) ? Found::cached : Found::cold;
  if (found_ == Found::cached) return;
  // A read that is far from the last ones begins another stream, whose pages are on their way in.
  const bool follows = range.begin >= behind_.begin && range.begin < behind_.end + drop_bytes;
  if (!follows || behind_.size() >= drop_bytes) {
    const int64_t begin = follows ? std::max<int64_t>(behind_.begin - drop_bytes, 0) : behind_.begin;
    if (!behind_.empty()) ::posix_fadvise(descriptor_, begin, behind_.end - begin, POSIX_FADV_DONTNEED);
    behind_ = range;
  }
  behind_.end = std::max(behind_.end, range.end);
}

}  // namespace reshard
