#include "run/progress.hpp"

#include <algorithm>
#include <utility>

namespace reshard {
namespace {

template <class T>
void append_all(std::vector<T>& all, std::vector<T>& more) {
  std::ranges::move(more, std::back_inserter(all));
}

}  // namespace

void FileProgress::add(FileProgress more) {
  crc_share ^= more.crc_share;
  append_all(done, more.done);
  append_all(seals, more.seals);
  append_all(open, more.open);
  append_all(receipts, more.receipts);
}

void FileProgress::compact() {
  std::ranges::sort(done, {}, &Range::begin);
  for (const Range range : std::exchange(done, {})) {
    if (done.empty() || done.back().end != range.begin) done.push_back(range);
    done.back().end = range.end;
  }
  std::ranges::sort(seals, {}, &SealShare::seal);
  for (const SealShare& share : std::exchange(seals, {})) {
    if (seals.empty() || seals.back().seal != share.seal) seals.push_back({share.seal});
    seals.back().add(share);
  }
}

std::vector<Range> FileProgress::rest_of(Range range) const {
  std::vector<Range> rest;
  for (const Range finished : done) {
    if (const Range gap = range.within({range.begin, finished.begin}); !gap.empty()) rest.push_back(gap);
    range.begin = std::max(range.begin, finished.end);
  }
  if (!range.empty()) rest.push_back(range);
  return rest;
}

FileProgress& Progress::of(size_t file) {
  const auto place = std::ranges::lower_bound(files, file, {}, &FileProgress::file);
  return place != files.end() && place->file == file ? *place : *files.insert(place, {file});
}

const FileProgress* Progress::find(size_t file) const {
  const auto place = std::ranges::lower_bound(files, file, {}, &FileProgress::file);
  return place != files.end() && place->file == file ? &*place : nullptr;
}

void Progress::add(Progress more) {
  for (FileProgress& other : more.files) {
    FileProgress& own = of(other.file);
    own.add(std::move(other));
  }
  append_all(readings, more.readings);
}

void Progress::compact() {
  for (FileProgress& file : files) file.compact();
  ReadingLog reading_log;
  for (const Reading& reading : readings) reading_log.add(reading);
  readings = reading_log.take();
}

int64_t Progress::done_bytes() const {
  int64_t bytes = 0;
  for (const FileProgress& file : files) {
    for (const Range range : file.done) bytes += range.size();
  }
  return bytes;
}

}  // namespace reshard
