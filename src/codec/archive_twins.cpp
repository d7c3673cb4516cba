#include "codec/archive_twins.hpp"

#include <algorithm>

#include "base/endian.hpp"
#include "codec/zip.hpp"

namespace reshard {
namespace {

constexpr int64_t most_bytes_around_data = 4 * kib;

/// A member's CRC stands in its descriptor and in the directory. Empty if these bytes occur anywhere else too.
std::vector<size_t> places_of_crc(const std::string& back, uint32_t crc) {
  std::string bytes;
  append(bytes, crc);
  std::vector<size_t> places;
  for (size_t at = back.find(bytes); at != std::string::npos; at = back.find(bytes, at + 1)) places.push_back(at);
  return places.size() == 2 ? places : std::vector<size_t>();
}

void blank(std::string& bytes, std::span<const Range> ranges) {
  for (const Range range : ranges) std::fill_n(bytes.begin() + range.begin, range.size(), '\0');
}

}  // namespace

std::optional<ArchiveTwin> ArchiveTwin::of(const Window& archive, const Record& storage) {
  if (storage.file != archive.file || archive.length - storage.length > most_bytes_around_data) return std::nullopt;
  const int64_t data_end = storage.base - archive.base + storage.length;
  ArchiveTwin twin;
  twin.front_ = archive.head(storage.base - archive.base);
  twin.back_ = archive.read(data_end, archive.length - data_end, "the end of an archive");
  twin.data_bytes_ = storage.length;
  twin.crcs_ = places_of_crc(twin.back_, storage.crc);
  // torch can be told to store no CRCs.
  if (twin.crcs_.empty() && storage.crc != 0) return std::nullopt;
  std::vector<size_t> words = twin.crcs_;
  const ZipReader zip(archive);
  for (const ZipMember& member : zip.members()) {
    if (!member.name.ends_with("/.data/serialization_id")) continue;
    const int64_t begin = zip.locate(member).base - archive.base - data_end;
    if (member.deflated || begin < 0) return std::nullopt;
    twin.varying_.push_back({begin, begin + member.size});
    std::ranges::copy(places_of_crc(twin.back_, member.crc), std::back_inserter(words));
  }
  for (const size_t at : words) twin.varying_.push_back({static_cast<int64_t>(at), static_cast<int64_t>(at) + 4});
  blank(twin.back_, twin.varying_);
  return twin;
}

std::optional<Record> ArchiveTwin::storage_of(const Window& archive) const {
  const int64_t data_end = std::ssize(front_) + data_bytes_;
  if (archive.length != data_end + std::ssize(back_) || archive.head(std::ssize(front_)) != front_) return std::nullopt;
  std::string back = archive.read(data_end, std::ssize(back_), "the end of an archive");
  const uint32_t crc = crcs_.empty() ? 0 : load<uint32_t>(&back[crcs_.back()]);
  if (!crcs_.empty() && load<uint32_t>(&back[crcs_.front()]) != crc) return std::nullopt;
  blank(back, varying_);
  if (back != back_) return std::nullopt;
  return archive.part(std::ssize(front_), data_bytes_, "a storage").record(crc);
}

}  // namespace reshard
