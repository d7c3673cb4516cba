#include <algorithm>
#include <span>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "codec/compression.hpp"
#include "codec/zip.hpp"

namespace reshard {
namespace {

constexpr int64_t end_bytes = 22;
constexpr int64_t locator_bytes = 20;
constexpr int64_t zip64_end_bytes = 56;
constexpr size_t central_entry_bytes = 46;
constexpr int64_t longest_comment = 0xffff;
constexpr int64_t most_metadata_bytes = 2 * gib;
constexpr int64_t most_metadata_expansion = 200;

Error damaged(std::string_view what) { return input_error("{} is damaged; restore the file from a copy", what); }

template <class T>
T field(std::string_view bytes, size_t offset) {
  if (offset + sizeof(T) > bytes.size()) throw damaged("the zip directory");
  return load<T>(bytes.data() + offset);
}

/// The offset of the end record. The first look is short, so that an archive without a comment costs no tensor bytes.
int64_t find_end_record(const Window& archive) {
  for (const int64_t reach : {end_bytes, end_bytes + longest_comment}) {
    const int64_t start = std::max<int64_t>(archive.length - reach, 0);
    const std::string tail = archive.read(start, archive.length - start, "the zip end record");
    for (int64_t at = std::ssize(tail) - end_bytes; at >= 0; --at) {
      if (field<uint32_t>(tail, at) == zip::end_signature &&
          at + end_bytes + field<uint16_t>(tail, at + 20) == std::ssize(tail)) {
        return start + at;
      }
    }
  }
  throw input_error("expected a zip directory at the end of its {} bytes, found none; was the file cut short?",
                    archive.length);
}

std::string read_central_directory(const Window& archive) {
  const int64_t end_offset = find_end_record(archive);
  const int64_t start = std::max<int64_t>(end_offset - locator_bytes, 0);
  const std::string tail = archive.read(start, end_offset + end_bytes - start, "the zip end record");
  int64_t size = field<uint32_t>(tail, tail.size() - 10);
  int64_t offset = field<uint32_t>(tail, tail.size() - 6);
  if (field<uint32_t>(tail, 0) == zip::zip64_locator_signature) {
    const std::string end64 = archive.read(field<int64_t>(tail, 8), zip64_end_bytes, "the zip64 end record");
    if (field<uint32_t>(end64, 0) != zip::zip64_end_signature) throw damaged("the zip64 end record");
    size = field<int64_t>(end64, 40);
    offset = field<int64_t>(end64, 48);
  }
  if (size > most_metadata_bytes) throw damaged("the zip end record");
  return archive.read(offset, size, "the zip directory");
}

void apply_zip64_extra(std::string_view extra, ZipMember& member) {
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + field<uint16_t>(extra, at + 2)) {
    if (field<uint16_t>(extra, at) != zip::zip64_extra_id) continue;
    size_t next = at + 4;
    for (int64_t* number : {&member.size, &member.stored_size, &member.header_offset}) {
      if (*number != zip::overflow) continue;
      *number = field<int64_t>(extra, next);
      if (*number < 0) throw damaged("the zip directory");
      next += 8;
    }
  }
}

/// Reads the entry at the start of `directory`, and steps past it.
ZipMember take_central_entry(std::string_view& directory) {
  if (field<uint32_t>(directory, 0) != zip::central_entry_signature) throw damaged("the zip directory");
  const size_t name_bytes = field<uint16_t>(directory, 28);
  const size_t extra_bytes = field<uint16_t>(directory, 30);
  const size_t total = central_entry_bytes + name_bytes + extra_bytes + field<uint16_t>(directory, 32);
  if (total > directory.size()) throw damaged("the zip directory");
  const auto method = field<uint16_t>(directory, 10);
  ZipMember member{.name = std::string(directory.substr(central_entry_bytes, name_bytes)),
                   .header_offset = field<uint32_t>(directory, 42),
                   .stored_size = field<uint32_t>(directory, 20),
                   .size = field<uint32_t>(directory, 24),
                   .crc = field<uint32_t>(directory, 16),
                   .deflated = method == 8};
  apply_zip64_extra(directory.substr(central_entry_bytes + name_bytes, extra_bytes), member);
  if ((field<uint16_t>(directory, 8) & 1) != 0) throw input_error("the zip member '{}' is encrypted", member.name);
  if (method != 0 && !member.deflated) {
    throw input_error("the zip member '{}' uses compression method {}; expected stored (0) or deflate (8)", member.name,
                      method);
  }
  if (!member.deflated && member.size != member.stored_size) throw damaged("the zip directory");
  directory.remove_prefix(total);
  return member;
}

}  // namespace

ZipReader::ZipReader(const Window& archive) : archive_(archive), is_far_(archive.files->traits(archive.file).is_far) {
  const std::string directory = read_central_directory(archive);
  for (std::string_view rest = directory; !rest.empty();) {
    members_.push_back(take_central_entry(rest));
    if (!by_name_.emplace(members_.back().name, members_.size() - 1).second) {
      throw input_error("the zip directory lists '{}' twice; restore the file from a copy", members_.back().name);
    }
  }
}

const ZipMember* ZipReader::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &members_[found->second];
}

Window ZipReader::stored_bytes(const ZipMember& member) const {
  const std::string header =
      archive_.read(member.header_offset, zip::local_header_bytes + std::ssize(member.name), "a zip member's header");
  if (field<uint32_t>(header, 0) != zip::local_header_signature || field<uint16_t>(header, 26) != member.name.size() ||
      !header.ends_with(member.name)) {
    throw damaged(fmt::format("the header of the zip member '{}'", member.name));
  }
  const int64_t data_offset = member.header_offset + std::ssize(header) + field<uint16_t>(header, 28);
  return archive_.part(data_offset, member.stored_size, "a zip member");
}

/// torch aligns a member's data to 64 bytes, and puts only a descriptor between it and the next member. So at most one
/// of the descriptor's sizes fits, and the CRC will tell if even that is wrong.
std::optional<int64_t> ZipReader::foreseen_offset(const ZipMember& member) const {
  if (member.deflated || member.crc == 0 || &member == &members_.back()) return std::nullopt;
  constexpr int64_t most_extra_bytes = 128;
  const ZipMember& next = members_[&member - members_.data() + 1];
  for (const int64_t descriptor_bytes : {0, 16, 24}) {
    const int64_t offset = next.header_offset - member.stored_size;
    if (offset < member.header_offset) break;
    const int64_t extra =
        offset - member.header_offset - descriptor_bytes - zip::local_header_bytes - std::ssize(member.name);
    if ((offset - descriptor_bytes) % 64 == 0 && extra >= 0 && extra <= most_extra_bytes)
      return offset - descriptor_bytes;
  }
  return std::nullopt;
}

/// The first members show whether the archive's writer keeps to that.
bool ZipReader::is_foreseeable() const {
  if (!is_foreseeable_) {
    const auto is_as_foreseen = [&](const ZipMember& member) {
      return foreseen_offset(member) == stored_bytes(member).base - archive_.base;
    };
    is_foreseeable_ = members_.size() > 3 && std::ranges::all_of(std::span(members_).first(3), is_as_foreseen);
  }
  return *is_foreseeable_;
}

Window ZipReader::locate(const ZipMember& member) const {
  if (const auto offset = is_far_ && is_foreseeable() ? foreseen_offset(member) : std::nullopt)
    return archive_.part(*offset, member.stored_size, "a zip member");
  const Window stored = stored_bytes(member);
  return member.deflated ? inflate_to_scratch(stored, member.size) : stored;
}

std::string ZipReader::read(const ZipMember& member) const {
  if (member.size > most_metadata_bytes) {
    throw input_error("the zip member '{}' has {} bytes; the limit for metadata is 2 GiB", member.name, member.size);
  }
  if (member.size > 16 * mib && member.size / most_metadata_expansion > member.stored_size) {
    throw input_error("the zip member '{}' would unpack from {} bytes to {}; the limit for metadata is {} times",
                      member.name, member.stored_size, member.size, most_metadata_expansion);
  }
  // No two contents of up to 4 bytes share a CRC, so all the parameters' steps cost one request.
  const bool is_known_by_crc = is_far_ && member.size <= 4 && member.crc != 0;
  const auto known = is_known_by_crc ? tiny_.find({member.size, member.crc}) : tiny_.end();
  if (known != tiny_.end()) return known->second;
  const Window stored = stored_bytes(member);
  std::string bytes = member.deflated ? inflate_to_memory(stored, member.size) : stored.read_all();
  if (const uint32_t found = crc32_of(bytes); member.crc != 0 && found != member.crc) {
    throw Error(
        ErrorKind::checksum, "",
        fmt::format("the zip member '{}' should have the CRC-32 {:08x}, but has {:08x}; the file is corrupt, so "
                    "restore it from a copy",
                    member.name, member.crc, found));
  }
  if (is_known_by_crc) tiny_[{member.size, member.crc}] = bytes;
  return bytes;
}

}  // namespace reshard
