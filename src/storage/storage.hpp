/// Every call that reshard makes on a file system goes through this interface. Failures throw and name the path.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

/// An open file. Reads and writes are whole or throw, and may come from several threads at once.
class File {
 public:
  virtual ~File() = default;

  /// Fills the buffers, one after another, with the bytes from `offset` on.
  virtual void read(int64_t offset, std::span<const std::span<char>> buffers) = 0;
  virtual void write(int64_t offset, std::string_view bytes) = 0;
  /// Starts moving a written range to the disk, without waiting.
  virtual void start_write_back(Range range) = 0;
  /// Returns when all that was written is durable.
  virtual void sync() = 0;
  /// Reports the write errors that a network file system keeps until now.
  virtual void close() = 0;
};

enum class Durability : std::uint8_t { synced, unsynced };

struct FolderEntry {
  std::string name;
  int64_t size = 0;
  bool is_folder = false;

  auto fields() { return std::tie(name, size, is_folder); }
};

class Storage {
 public:
  virtual ~Storage() = default;

  /// Follows links. Nothing if there is no file or folder there.
  virtual std::optional<FolderEntry> look_up(const std::string& path) = 0;
  /// The files and folders inside, in no order. Empty if there is no such folder.
  virtual std::vector<FolderEntry> list(const std::string& folder) = 0;
  /// Where `path`, which exists, leads by any links.
  virtual std::string resolve(const std::string& path) = 0;
  /// Whether both paths lead to one file, by any links.
  virtual bool same_file(const std::string& a, const std::string& b) = 0;

  virtual std::unique_ptr<File> open_to_read(const std::string& path) = 0;
  virtual std::unique_ptr<File> open_to_write(const std::string& path) = 0;
  /// Makes a new file and reserves its space, so that a full disk is found before the work.
  virtual std::unique_ptr<File> create(const std::string& path, int64_t size) = 0;
  /// Makes a file without a name, which vanishes with the process.
  virtual std::unique_ptr<File> create_temporary(const std::string& folder) = 0;
  /// Creates `path` if need be and locks it until the result is destroyed. Null if another process holds the lock.
  virtual std::unique_ptr<File> try_lock(const std::string& path) = 0;

  /// Makes the folder and any missing parents.
  virtual void make_folder(const std::string& path) = 0;
  virtual void sync_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Removes a file, or a folder with all that it holds. It is no error if there is none.
  virtual void remove(const std::string& path) = 0;
  virtual void remove_folder_if_empty(const std::string& path) = 0;
};

/// Disks and mounted file systems.
[[nodiscard]] Storage& local_storage();

/// The files at any depth under `folder`, by their names relative to it, in sorted order.
[[nodiscard]] std::vector<std::string> files_under(Storage& storage, const std::string& folder);

/// All of a small file.
[[nodiscard]] std::string read_whole(Storage& storage, const std::string& path, int64_t size);

}  // namespace reshard
