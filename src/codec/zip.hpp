/// Zip archives, by offsets: we need to know where a member's bytes lie, not to extract them.
///
///     for each member:   local header (30 bytes), name, extra fields, data, descriptor (CRC and sizes)
///     central directory: for each member 46 bytes, name, extra fields, comment
///     zip64 end record (56 bytes) and its locator (20), then the end record (22) and a comment
///
/// A size or offset of 0xFFFFFFFF means that the true one is in the zip64 extra field.
/// Specification: https://pkware.cachefly.net/webdocs/casestudies/APPNOTE.TXT
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/layout.hpp"
#include "storage/input_files.hpp"

namespace reshard {

namespace zip {
inline constexpr uint32_t local_header_signature = 0x04034b50;
inline constexpr uint32_t descriptor_signature = 0x08074b50;
inline constexpr uint32_t central_entry_signature = 0x02014b50;
inline constexpr uint32_t zip64_end_signature = 0x06064b50;
inline constexpr uint32_t zip64_locator_signature = 0x07064b50;
inline constexpr uint32_t end_signature = 0x06054b50;
inline constexpr uint16_t zip64_extra_id = 1;
inline constexpr int64_t overflow = 0xffffffff;
inline constexpr int64_t local_header_bytes = 30;
}  // namespace zip

struct ZipMember {
  std::string name;
  int64_t header_offset = 0;
  int64_t stored_size = 0;
  int64_t size = 0;
  uint32_t crc = 0;
  bool deflated = false;
};

class ZipReader {
 public:
  /// Reads the central directory. Offsets count from the start of the window.
  explicit ZipReader(const Window& archive);

  [[nodiscard]] const std::vector<ZipMember>& members() const { return members_; }
  [[nodiscard]] const ZipMember* find(const std::string& name) const;

  /// Where the member's content lies: in the archive or, if it is deflated, in scratch. Its CRC is not checked.
  [[nodiscard]] Window locate(const ZipMember& member) const;
  /// The content of a member that fits in memory, checked against its CRC.
  [[nodiscard]] std::string read(const ZipMember& member) const;

 private:
  [[nodiscard]] Window stored_bytes(const ZipMember& member) const;

  [[nodiscard]] std::optional<int64_t> foreseen_offset(const ZipMember& member) const;
  [[nodiscard]] bool is_foreseeable() const;

  Window archive_;
  bool is_far_;  ///< In a bucket, where the header of each member would cost a request.
  mutable std::optional<bool> is_foreseeable_;
  mutable std::map<std::pair<int64_t, uint32_t>, std::string> tiny_;  ///< By size and CRC.
  std::vector<ZipMember> members_;
  std::unordered_map<std::string, size_t> by_name_;
};

/// Describes an archive at the end of `out`, laid out as torch does it: members stored, aligned to 64 bytes from the
/// archive's start, and each followed by a descriptor, so that the file can be written from front to back.
class ZipWriter {
 public:
  explicit ZipWriter(FileContent& out) : out_(out), base_(out.size()) {}

  /// `describe` must add exactly `size` bytes.
  void add(std::string name, int64_t size, const std::function<void(FileContent&)>& describe);
  void add(std::string name, std::string bytes);
  void finish();

 private:
  struct Written {
    std::string name;
    int64_t header_offset;
    int64_t size;
    size_t seal;
  };

  void add_central_entry(const Written& member);

  FileContent& out_;
  int64_t base_;
  std::vector<Written> written_;
};

}  // namespace reshard
