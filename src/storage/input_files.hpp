/// The source files of a run, as one rank reads them.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "model/record.hpp"
#include "storage/storage.hpp"

namespace reshard {

/// Reads by file number, through a small pool of descriptors. All but `add` may be called from several threads.
class InputFiles {
 public:
  /// Writes a stream's bytes, a part at a time, through the function that it is given.
  using Producer = std::function<void(const std::function<void(std::string_view)>&)>;

  InputFiles(Storage& storage, int rank, std::string scratch_folder);

  /// Reading fails if the file no longer has this version. It lies on the run's own storage unless another is given.
  FileId add(std::string path, std::string version = "", Storage* storage = nullptr);
  /// One that lies on no storage, and stays open.
  FileId add_open(std::string label, std::shared_ptr<FileReader> reader);
  [[nodiscard]] size_t count() const { return files_.size(); }
  /// For messages. Scratch files have a description in place of a path.
  [[nodiscard]] std::string path(FileId file) const;

  [[nodiscard]] StorageTraits traits(FileId file) const;

  /// Fills the buffers, one after another, with the bytes from `offset` on.
  void read(FileId file, int64_t offset, std::span<const std::span<char>> buffers);
  void read(FileId file, int64_t offset, std::span<char> buffer) { read(file, offset, {&buffer, 1}); }

  /// Keeps what `produce` gives in a scratch file, which only this rank can read, and says where it lies.
  Record spill(const Producer& produce);

  /// Throws if a file that this rank has read from has been changed since it was listed.
  void check_unchanged();

  /// Of the source's own files.
  [[nodiscard]] int64_t bytes_read() const { return bytes_read_; }

 private:
  struct Input {
    std::string path;
    std::string version;
    Storage* storage;
    std::shared_ptr<FileReader> open;
    std::list<FileId>::iterator place;  ///< In `recently_used_`, while it is open.
    bool was_read = false;
  };
  struct Scratch {
    std::shared_ptr<File> file;
    int64_t size = 0;
    bool busy = false;
  };

  std::shared_ptr<FileReader> opened(FileId file);

  Storage& storage_;
  int rank_;
  std::string scratch_folder_;
  size_t most_open_;
  std::mutex mutex_;
  std::deque<Input> files_;
  std::list<FileId> recently_used_;
  std::deque<Scratch> scratch_;
  std::atomic<int64_t> bytes_read_ = 0;
};

/// Bytes of a file that are in memory already.
struct Fetched {
  int64_t offset = 0;
  std::string_view bytes;
};

/// A range of one input file: the whole of it, a tar member, a DCP item. Codecs read through windows.
struct Window {
  InputFiles* files = nullptr;
  FileId file = 0;
  int64_t base = 0;
  int64_t length = 0;
  std::span<const Fetched> fetched;  ///< Reads that lie inside one of these cost no call.

  /// Throws if the range, which `what` names for the message, does not lie inside.
  [[nodiscard]] Window part(int64_t offset, int64_t count, std::string_view what) const;
  [[nodiscard]] std::string read(int64_t offset, int64_t count, std::string_view what) const;
  [[nodiscard]] std::string read_all() const { return read(0, length, "its content"); }
  /// Up to `count` bytes from the start.
  [[nodiscard]] std::string head(int64_t count) const { return read(0, std::min(count, length), "its start"); }
  [[nodiscard]] Record record(uint32_t crc = 0) const { return {base, length, file, crc}; }
};

}  // namespace reshard
