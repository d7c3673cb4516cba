#include <algorithm>

#include "base/endian.hpp"
#include "codec/zip.hpp"

namespace reshard {
namespace {

constexpr int64_t alignment = 64;
constexpr uint16_t zip64_version = 45;

/// Lays fields out one after another, each as wide as its type.
template <class... Field>
std::string fields(Field... field) {
  std::string bytes;
  (append(bytes, field), ...);
  return bytes;
}

uint16_t u16(size_t number) { return static_cast<uint16_t>(std::min<size_t>(number, 0xffff)); }
uint32_t u32(int64_t number) { return static_cast<uint32_t>(std::min(number, zip::overflow)); }

/// UTF-8 names, and a descriptor after any data.
uint16_t flags_for(int64_t size) { return size == 0 ? 0x0800 : 0x0808; }

std::string zip64_extra(const std::string& numbers) {
  return numbers.empty() ? "" : fields(zip::zip64_extra_id, u16(numbers.size())) + numbers;
}

}  // namespace

void ZipWriter::add(std::string name, int64_t size, const std::function<void(FileContent&)>& describe) {
  const int64_t header_offset = out_.size() - base_;
  const bool wide = size >= zip::overflow;
  std::string extra = zip64_extra(wide ? fields(int64_t{0}, int64_t{0}) : "");
  const int64_t unpadded = header_offset + zip::local_header_bytes + std::ssize(name) + std::ssize(extra) + 4;
  const auto padding = static_cast<size_t>(round_up(unpadded, alignment) - unpadded);
  extra += "FB" + fields(u16(padding)) + std::string(padding, 'Z');
  const uint32_t unknown_size = wide ? u32(size) : 0;
  out_.add_bytes(fields(zip::local_header_signature, zip64_version, flags_for(size), u16(0) /* stored */,
                        u32(0) /* time */, u32(0) /* CRC */, unknown_size, unknown_size, u16(name.size()),
                        u16(extra.size())) +
                 name + extra);

  const int64_t begin = out_.size();
  describe(out_);
  ensure(out_.size() - begin == size, "a zip member of the size that was announced");
  const size_t seal = out_.seal_from(begin);
  if (size != 0) {
    out_.add_bytes(fields(zip::descriptor_signature));
    out_.add_checksum(seal);
    out_.add_bytes(wide ? fields(size, size) : fields(u32(size), u32(size)));
  }
  written_.push_back({std::move(name), header_offset, size, seal});
}

void ZipWriter::add(std::string name, std::string bytes) {
  const int64_t size = std::ssize(bytes);
  add(std::move(name), size, [&](FileContent& out) { out.add_bytes(std::move(bytes)); });
}

void ZipWriter::add_central_entry(const Written& member) {
  const std::string extra = zip64_extra((member.size >= zip::overflow ? fields(member.size, member.size) : "") +
                                        (member.header_offset >= zip::overflow ? fields(member.header_offset) : ""));
  out_.add_bytes(fields(zip::central_entry_signature, zip64_version, zip64_version, flags_for(member.size),
                        u16(0) /* stored */, u32(0) /* time */));
  out_.add_checksum(member.seal);
  out_.add_bytes(fields(u32(member.size), u32(member.size), u16(member.name.size()), u16(extra.size()),
                        u16(0) /* comment */, u16(0) /* disk */, u16(0), u32(0) /* attributes */,
                        u32(member.header_offset)) +
                 member.name + extra);
}

void ZipWriter::finish() {
  const int64_t offset = out_.size() - base_;
  for (const Written& member : written_) add_central_entry(member);
  const int64_t size = out_.size() - base_ - offset;
  const size_t count = written_.size();
  out_.add_bytes(fields(zip::zip64_end_signature, int64_t{44}, zip64_version, zip64_version, u32(0), u32(0) /* disks */,
                        uint64_t{count}, uint64_t{count}, size, offset) +
                 fields(zip::zip64_locator_signature, u32(0), offset + size, u32(1)) +
                 fields(zip::end_signature, u16(0), u16(0), u16(count), u16(count), u32(size), u32(offset), u16(0)));
}

}  // namespace reshard
