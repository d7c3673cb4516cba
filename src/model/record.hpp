/// Records: the windows of source files that tensors are stored in.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

/// A source file, numbered alike on every rank. The highest numbers stand for things that are not files of the source.
using FileId = uint32_t;
inline constexpr FileId memory_file = 0xffffffff;  ///< `Catalog::memory`.
inline constexpr FileId noise_file = 0xfffffffe;   ///< An endless run of reproducible float32 values, for samples.

/// A file in one rank's scratch folder, into which that rank has unpacked compressed data.
struct ScratchId {
  static constexpr FileId first = 0x80000000;
  static constexpr int per_rank = 1024;

  int rank;
  int index;

  [[nodiscard]] FileId file() const { return first + static_cast<FileId>(rank * per_rank + index); }
  [[nodiscard]] static std::optional<ScratchId> of(FileId file) {
    if (file < first || file >= noise_file) return std::nullopt;
    const auto number = static_cast<int>(file - first);
    return ScratchId{number / per_rank, number % per_rank};
  }
};

struct Record {
  int64_t base = 0;
  int64_t length = 0;
  FileId file = memory_file;
  uint32_t crc = 0;  ///< Of the whole record. Zero means that none was stored, as it does to torch.
};

using RecordId = uint32_t;

/// A table of records. One serves a whole run, the same on every rank; each file's summary carries a small one.
struct Catalog {
  std::vector<Record> records;
  std::string memory;  ///< The bytes of the records that are so small that they travel with the metadata.

  RecordId add(const Record& record);
  RecordId add_bytes(std::string_view bytes);
  /// Appends all of `other`, and returns the number that its first record gets here.
  RecordId adopt(const Catalog& other);
  /// The bytes of a record, if it lies in memory.
  [[nodiscard]] std::optional<std::string_view> bytes_of(RecordId record) const;

  auto fields() { return std::tie(records, memory); }
};

/// Which ranks can read each source file, and the one among them that reads it for those that do not.
class FileAccess {
 public:
  explicit FileAccess(int ranks) : owned_bytes_(ranks) {}

  /// Enters the next file. `viewers` is sorted, or empty if every rank sees the file.
  void add(int64_t size, std::vector<int> viewers);

  [[nodiscard]] int ranks() const { return static_cast<int>(owned_bytes_.size()); }
  [[nodiscard]] int owner(FileId file) const;
  [[nodiscard]] bool sees(int rank, FileId file) const;
  [[nodiscard]] bool all_see(FileId file) const;
  /// Of a file that not all see.
  [[nodiscard]] const std::vector<int>& viewers(FileId file) const { return viewers_.at(file); }

 private:
  std::vector<int> owners_;
  std::vector<std::vector<int>> viewers_;
  std::vector<int64_t> owned_bytes_;
};

}  // namespace reshard
