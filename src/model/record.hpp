/// Records: the windows of source files that tensors are stored in.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "base/arithmetic.hpp"

namespace reshard {

/// A source file, numbered alike on every rank. The highest numbers stand for things that are not files of the source.
using FileId = uint32_t;
inline constexpr FileId memory_file = 0xffffffff;  ///< `Catalog::memory`.
inline constexpr FileId skipped_file =
    0xfffffffe;  ///< Bytes that a reader has not looked for, since none will be read.
inline constexpr FileId first_made_file = 0xc0000000;  ///< Those of `Catalog::makers`.

[[nodiscard]] inline bool is_made(FileId file) { return file >= first_made_file && file < skipped_file; }

/// A file in one rank's scratch folder, into which that rank has unpacked compressed data.
struct ScratchId {
  static constexpr FileId first = 0x80000000;
  static constexpr int per_rank = 1024;

  int rank;
  int index;

  [[nodiscard]] FileId file() const { return first + static_cast<FileId>(rank * per_rank + index); }
  [[nodiscard]] static std::optional<ScratchId> of(FileId file) {
    if (file < first || file >= first_made_file) return std::nullopt;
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

struct Region;

/// Bytes that lie in no file, and that a rank makes from other records when it needs them. Records point into them as
/// into a file, so the passes, the planner and the writers know nothing of it.
class Maker {
 public:
  /// How a thread reads the `inputs`, whose checksums are then checked like any others.
  struct Read {
    std::function<void(RecordId, int64_t offset, std::span<char> into)> bytes;
    /// In row-major order and in the tensor's dtype, however its pieces are cut and stored.
    std::function<void(const Region&, Range, char* into)> elements;
    /// One of a few buffers that the thread keeps from call to call.
    std::function<char*(int slot, int64_t size)> room;
    int64_t elements_at_once;  ///< As many as make a read worth its while.
  };

  /// One thread's place in the bytes, with the tile that it has made last.
  class Cursor {
   public:
    virtual ~Cursor() = default;
    /// The bytes that it can still make. It is dropped once there are none.
    [[nodiscard]] virtual Range reach() const = 0;
    /// The bytes depend on their offset alone.
    virtual void make(int64_t offset, std::span<char> into, const Read& read) = 0;
  };

  virtual ~Maker() = default;
  /// The rank that makes any of the bytes has to see all of these.
  [[nodiscard]] virtual std::vector<RecordId> inputs() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Cursor> start() const = 0;
  /// The most memory that a cursor takes.
  [[nodiscard]] virtual int64_t cursor_bytes() const = 0;
  /// How many like it take turns, if that is known. A thread that kept fewer cursors would start each again and again.
  [[nodiscard]] virtual int64_t read_side_by_side() const { return 1; }
  /// Whether it is a large stream of records without checksums, so that a byte costs as much as all those before it.
  [[nodiscard]] virtual bool is_long_stream() const { return false; }
};

/// What becomes of a record of the source.
enum class Fate : std::uint8_t {
  used,
  replica,       ///< Its checksum or its bytes show it to equal one that is used.
  working_copy,  ///< A rounded copy of master weights that are used.
  padding,       ///< It holds no value of the job's: only padding, or a description of the layout.
  dropped,       ///< A note names it.
};

/// A `torch.save` archive, or the like, whose records have entered the catalog.
struct StoredArchive {
  Record place;
  std::string saved_as;  ///< The name that it was saved under, without the extension, if it records that.
  RecordId first = 0;
  RecordId end = 0;
};

/// A table of records. One serves a whole run, the same on every rank; each file's summary carries a small one.
struct Catalog {
  std::vector<Record> records;
  std::string memory;  ///< The bytes of the records that are so small that they travel with the metadata.

  std::vector<std::shared_ptr<const Maker>> makers;  ///< Only the run's catalog has these and the next two.

  std::vector<StoredArchive> archives;
  /// What readers have said of records that no tensor points to. Any other such record must prove to be a replica.
  std::unordered_map<RecordId, Fate> set_aside;
  /// Some records were placed by the example of others, and lack the checksums that their files have.
  bool has_unseen_records = false;

  /// Returns what stands for its bytes as the `file` of records.
  FileId add_maker(std::shared_ptr<const Maker> maker);
  [[nodiscard]] const Maker& maker_of(FileId file) const { return *makers.at(file - first_made_file); }
  /// The files that are read for a record: its own, or those that it is made from. None if it needs none.
  [[nodiscard]] boost::container::small_vector<FileId, 1> files_of(RecordId record) const;

  /// The record itself if it is a long stream, or else those that it is made from.
  [[nodiscard]] boost::container::small_vector<RecordId, 1> streams_of(RecordId record) const;
  [[nodiscard]] bool has_streams() const;

  /// Null for a record that lies in none.
  [[nodiscard]] const StoredArchive* archive_of(RecordId record) const;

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
