/// Every call that reshard makes on a file system or a bucket goes through this interface. Failures throw and name the
/// path.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/arithmetic.hpp"
#include "storage/mounts.hpp"

namespace reshard {

/// A bucket's policy forbids a request.
class AccessDenied : public Error {
 public:
  AccessDenied(std::string path, std::string problem) : Error(ErrorKind::system, std::move(path), std::move(problem)) {}
};

/// An open file. Reads and writes are whole or throw, and may come from several threads at once.
class FileReader {
 public:
  virtual ~FileReader() = default;

  /// Fills the buffers, one after another, with the bytes from `offset` on.
  virtual void read(int64_t offset, std::span<const std::span<char>> buffers) = 0;
  /// Drops what the machine has cached of the file, so that reads come from the disk.
  virtual void forget_cached() {}
};

class File : public FileReader {
 public:
  virtual void write(int64_t offset, std::string_view bytes) = 0;
  /// Starts moving a written range to the disk, without waiting.
  virtual void start_write_back(Range range) = 0;
  /// Returns when all that was written is durable.
  virtual void sync() = 0;
  /// Reports the write errors that a network file system keeps until now.
  virtual void close() = 0;
};

/// Held until it is destroyed. Its folder then goes too, unless something else lies there.
class Lock {
 public:
  virtual ~Lock() = default;
  /// False if another run has taken it over, because this one gave no sign of life.
  [[nodiscard]] virtual bool is_held() = 0;
  /// Whether that has been noticed by now. It asks nothing of the storage.
  [[nodiscard]] virtual bool was_lost() const = 0;
};

enum class Durability : std::uint8_t { synced, unsynced };

/// Why something that a folder lists cannot be read.
enum class Obstacle : std::uint8_t { none, denied, dangling_link };

struct FolderEntry {
  std::string name;
  int64_t size = 0;
  bool is_folder = false;
  std::string version;                 ///< Changes when a file's content does: its modification time, or its ETag.
  int64_t modified = 0;                ///< Of a file, in seconds since 1970.
  int mode = 0;                        ///< The nine bits of its permissions; 0 in a bucket.
  Obstacle obstacle = Obstacle::none;  ///< Only a listing tells.

  auto fields() { return std::tie(name, size, is_folder, version, modified, mode, obstacle); }
};

/// What only a file system can do.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual std::unique_ptr<File> open_to_write(const std::string& path) = 0;
  /// Makes a new file and reserves `size` bytes, so that a full disk is found before the work.
  virtual std::unique_ptr<File> create(const std::string& path, int64_t size) = 0;
  /// Makes a file without a name, which vanishes with the process.
  virtual std::unique_ptr<File> create_temporary(const std::string& folder) = 0;
  virtual void make_link(const std::string& path, const std::string& target) = 0;
  virtual void sync_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  virtual void set_mode(const std::string& path, int mode) = 0;
  virtual Mount mount_of(const std::string& path) = 0;
};

/// An object that grows in parts, unseen until it is completed.
struct Upload {
  std::string path;
  std::string id;
};

/// What only a bucket can do.
class Uploads {
 public:
  virtual ~Uploads() = default;

  /// Returns the upload's id. The object will bear `mark`.
  virtual std::string begin_upload(const std::string& path, const std::string& mark) = 0;
  /// Parts count from 0. Returns the part's receipt, once the part is durable.
  virtual std::string put_part(const Upload& upload, int64_t part, std::string_view bytes) = 0;
  /// False if there is no such upload, which is also so once it has been completed, or if an object has its path.
  /// A service that takes no conditions replaces that object.
  [[nodiscard]] virtual bool complete_upload(const Upload& upload, std::span<const std::string> receipts) = 0;
  /// Writes all of a small object, with `mark` unless that is empty. False if one has its path, as far as the service
  /// tells.
  [[nodiscard]] virtual bool put_new(const std::string& path, std::string_view bytes, const std::string& mark) = 0;
  virtual void abort_upload(const Upload& upload) = 0;
  /// False only if the service says that it is gone.
  virtual bool has_upload(const Upload& upload) = 0;
  /// The ids of the unfinished uploads to exactly this path, or none if they may not be listed. Some services spell an
  /// id anew in each answer, so ids must never be compared.
  virtual std::vector<std::string> uploads_to(const std::string& path) = 0;
  /// Empty if there is no such object, or it bears none.
  virtual std::string mark_of(const std::string& path) = 0;
};

/// How one storage differs from another. The defaults are a file system's.
struct StorageTraits {
  bool can_rename = true;   ///< So an output can grow under another name, and replace an older one safely.
  bool can_amend = true;    ///< Any range of a file can be written at any time. Otherwise it is uploaded in parts.
  bool has_links = true;    ///< And permissions, and folders that are more than a prefix.
  bool is_far = false;      ///< Every call is a request over a network, and all nodes get the same answer.
  bool pins_reads = false;  ///< Each read fails by itself if the file has changed since it was listed.
};

/// On storage that is slow to answer, reading this many bytes in vain costs less than one more request.
inline constexpr int64_t far_request_bytes = 256 * kib;

class Storage {
 public:
  virtual ~Storage() = default;

  /// It makes no call on the storage.
  [[nodiscard]] virtual StorageTraits traits(const std::string& path) const = 0;
  /// Whether the path, which exists, lies in a bucket, on a network's file system or on one that answers as slowly.
  virtual bool is_slow_to_answer(const std::string& path) = 0;

  /// Follows links. Nothing if there is no file or folder there.
  virtual std::optional<FolderEntry> look_up(const std::string& path) = 0;
  /// The files and folders inside, in no order. Empty if there is no such folder.
  std::vector<FolderEntry> list(const std::string& folder);
  /// The same with the links that lead nowhere.
  virtual std::vector<FolderEntry> list_all(const std::string& folder) = 0;
  /// While the result lives, what lies at and below `path` may be answered from one listing, which is made now.
  [[nodiscard]] virtual std::shared_ptr<const void> list_once(const std::string& /*path*/) { return nullptr; }
  /// Makes later calls see what other machines have done to the path and the folders above it.
  virtual void refresh(const std::string& path) = 0;
  /// Where `path`, which exists, leads by any links.
  virtual std::string resolve(const std::string& path) = 0;
  /// The text of a symbolic link; nothing if `path` is none.
  virtual std::optional<std::string> link_target(const std::string& path) = 0;
  /// On one host, equal for two paths exactly when they lead to one file or folder. Empty if there is none.
  virtual std::string identity(const std::string& path) = 0;

  /// With a `version`, a file that has another is an error.
  virtual std::unique_ptr<FileReader> open_to_read(const std::string& path, const std::string& version) = 0;
  /// Writes all of a small file, in place of any that is there. Only in a bucket is that one step.
  virtual void put(const std::string& path, std::string_view bytes, Durability durability) = 0;
  /// Locks a folder of our own, which it makes if need be. Null if another process holds the lock.
  virtual std::unique_ptr<Lock> try_lock(const std::string& folder) = 0;

  /// Makes the folder and any missing parents.
  virtual void make_folder(const std::string& path) = 0;
  /// Removes a file, or a folder with all that it holds. It is no error if there is none.
  virtual void remove(const std::string& path) = 0;
  /// The same for what is known not to be a folder, which spares a bucket a request.
  virtual void remove_file(const std::string& path) { remove(path); }
  virtual void remove_folder_if_empty(const std::string& path) = 0;

  /// For paths on a file system, and for URLs.
  virtual Disk& disk();
  virtual Uploads& uploads();
};

/// Disks and mounted file systems.
[[nodiscard]] Storage& local_storage();

/// The files at any depth under `folder`, by their names relative to it, in sorted order. Links count as files.
[[nodiscard]] std::vector<std::string> files_under(Storage& storage, const std::string& folder);

[[nodiscard]] bool is_folder(Storage& storage, const std::string& path);

/// All of a small file.
[[nodiscard]] std::string read_whole(Storage& storage, const std::string& path, int64_t size);
/// The same, or nothing if there is no such file.
[[nodiscard]] std::optional<std::string> read_if_there(Storage& storage, const std::string& path);

/// A run that has lost an upload cannot be resumed.
[[nodiscard]] Error upload_was_aborted(const std::string& path);

/// What a reader throws for a file that is not the one that was listed.
[[nodiscard]] Error changed_during_run(const std::string& path);

}  // namespace reshard
