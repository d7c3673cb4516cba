/// Files and folders by POSIX calls.
#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <filesystem>
#include <system_error>
#include <utility>

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/drop_behind.hpp"
#include "storage/lease.hpp"
#include "storage/path.hpp"
#include "storage/storage.hpp"

namespace reshard {
namespace {

[[noreturn]] void fail(const std::string& path, std::string_view action, int code = errno) {
  const bool full = code == ENOSPC || code == EDQUOT;
  throw Error(ErrorKind::system, path,
              fmt::format("cannot {}: {}{}", action, std::generic_category().message(code),
                          full ? "; free some space or write elsewhere" : ""));
}

template <class Call>
auto retry_if_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// The empty path is the current folder.
const char* c_path(const std::string& path) { return path.empty() ? "." : path.c_str(); }

class LocalFile final : public File {
 public:
  LocalFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;
  ~LocalFile() override {
    drop_behind_.reset();
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  void read(int64_t offset, std::span<const std::span<char>> buffers) override {
    std::vector<iovec> parts;
    parts.reserve(buffers.size());
    int64_t end = offset;
    for (const std::span<char> buffer : buffers) {
      if (!buffer.empty()) parts.push_back({buffer.data(), buffer.size()});
      end += std::ssize(buffer);
    }
    if (drop_behind_) drop_behind_->will_read({offset, end});
    for (std::span<iovec> rest = parts; !rest.empty();) {
      const int count = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
      const ssize_t got = retry_if_interrupted([&] { return ::preadv(descriptor_, rest.data(), count, offset); });
      if (got < 0) fail(path_, "read");
      if (got == 0) throw file_error(path_, "ends at or before byte {}; has it been changed during the run?", offset);
      offset += got;
      auto done = static_cast<size_t>(got);
      for (; !rest.empty() && done >= rest.front().iov_len; rest = rest.subspan(1)) done -= rest.front().iov_len;
      if (done != 0) rest.front() = {static_cast<char*>(rest.front().iov_base) + done, rest.front().iov_len - done};
    }
  }

  void forget_cached() override { ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

  void write(int64_t offset, std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t put =
          retry_if_interrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
      if (put <= 0) fail(path_, "write", put == 0 ? EIO : errno);
      offset += put;
      bytes.remove_prefix(static_cast<size_t>(put));
    }
  }

  void start_write_back(Range range) override {
    // Only a hint: `sync` reports any failure.
    ::sync_file_range(descriptor_, range.begin, range.size(), SYNC_FILE_RANGE_WRITE);
  }

  void sync() override {
    if (retry_if_interrupted([&] { return ::fsync(descriptor_); }) != 0) fail(path_, "sync");
  }

  void close() override {
    if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail(path_, "finish writing");
  }

  void reserve(int64_t size) {
    if (size == 0 || retry_if_interrupted([&] { return ::fallocate(descriptor_, 0, 0, size); }) == 0) return;
    const bool unsupported = errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL;
    if (!unsupported || ::ftruncate(descriptor_, size) != 0) fail(path_, "reserve " + format_size(size));
  }

  void spare_the_cache() { drop_behind_.emplace(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  std::string path_;
  int descriptor_;
  std::optional<DropBehind> drop_behind_;
};

std::unique_ptr<LocalFile> open_file(const std::string& path, int flags, std::string_view action) {
  const auto call = [&] { return ::open(c_path(path), flags | O_CLOEXEC, 0666); };
  int descriptor = retry_if_interrupted(call);
  if (descriptor < 0 && (errno == ENOENT || errno == ESTALE)) {  // Another machine may just have made it.
    forget_cached_names(path);
    descriptor = retry_if_interrupted(call);
  }
  if (descriptor < 0 && errno == ENOENT && flags == O_RDONLY) throw file_error(path, "has disappeared during the run");
  if (descriptor < 0) fail(path, action);
  return std::make_unique<LocalFile>(path, descriptor);
}

bool means_absent(int code) {
  return code == ENOENT || code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG || code == ESTALE;
}

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status{};
  if (::stat(c_path(path), &status) == 0) return status;
  if (means_absent(errno)) return std::nullopt;
  fail(path, "look up");
}

std::string version_of(const struct stat& status) {
  return fmt::format("{}.{}-{}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size);
}

/// Nothing for a device, a pipe or a socket.
std::optional<FolderEntry> entry_with(const struct stat& status, std::string name) {
  const int mode = static_cast<int>(status.st_mode & 0777);
  if (S_ISDIR(status.st_mode)) return FolderEntry{.name = std::move(name), .is_folder = true, .mode = mode};
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return FolderEntry{std::move(name), status.st_size, false, version_of(status), status.st_mtim.tv_sec, mode};
}

bool is_denied(const std::string& path, const FolderEntry& entry) {
  const int for_all = entry.is_folder ? 0555 : 0444;
  return (entry.mode & for_all) != for_all &&
         ::faccessat(AT_FDCWD, path.c_str(), entry.is_folder ? R_OK | X_OK : R_OK, AT_EACCESS) != 0 && errno == EACCES;
}

/// A lease, which holds wherever listings are consistent, and behind it `flock`, which ends with its process. That
/// alone would not do: on GPFS, and on Lustre or NFS with some options, it succeeds but holds on one node only.
class FolderLock final : public Lock {
 public:
  FolderLock(std::string folder, std::unique_ptr<File> file, std::unique_ptr<Lock> lease)
      : folder_(std::move(folder)), file_(std::move(file)), lease_(std::move(lease)) {}
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// NFS keeps a file that is removed while it is open under a hidden name, and the folder could not go.
  ~FolderLock() override {
    const bool is_ours = !lease_->was_lost();
    lease_.reset();
    file_.reset();
    if (!is_ours) return;
    ::unlink(join_path(folder_, "lock").c_str());
    ::rmdir(folder_.c_str());
  }

  bool is_held() override { return lease_->is_held(); }
  [[nodiscard]] bool was_lost() const override { return lease_->was_lost(); }

 private:
  std::string folder_;
  std::unique_ptr<File> file_;
  std::unique_ptr<Lock> lease_;
};

class LocalStorage final : public Storage, Disk {
 public:
  Disk& disk() override { return *this; }

  std::optional<FolderEntry> look_up(const std::string& path) override {
    const std::optional<struct stat> status = status_of(path);
    return status ? entry_with(*status, base_name(path)) : std::nullopt;
  }

  std::vector<FolderEntry> list_all(const std::string& folder) override {
    std::vector<FolderEntry> entries;
    std::error_code error;
    std::filesystem::directory_iterator item(c_path(folder), error);
    if (means_absent(error.value())) return entries;
    for (; !error && item != std::filesystem::directory_iterator(); item.increment(error)) {
      if (auto entry = listed_entry(item->path().string())) entries.push_back(std::move(*entry));
    }
    if (error) fail(folder, "list", error.value());
    return entries;
  }

  void refresh(const std::string& path) override { forget_cached_names(path); }
  Mount mount_of(const std::string& path) override { return mount_at(path); }

  std::string resolve(const std::string& path) override {
    std::error_code missing;
    const std::filesystem::path target = std::filesystem::canonical(c_path(path), missing);
    if (missing && missing.value() != ENOENT) fail(path, "follow", missing.value());
    return missing ? path : target.string();
  }

  std::optional<std::string> link_target(const std::string& path) override {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlink(c_path(path), target.data(), target.size());
    if (length >= 0) return target.substr(0, static_cast<size_t>(length));
    if (errno == EINVAL || means_absent(errno)) return std::nullopt;
    fail(path, "read the link");
  }

  [[nodiscard]] StorageTraits traits(const std::string& /*path*/) const override { return {}; }
  bool is_slow_to_answer(const std::string& path) override {
    if (mount_at(path).kind != Mount::Kind::local) return true;
    const auto seconds_to_look_up = [&] {
      const auto start = std::chrono::steady_clock::now();
      static_cast<void>(status_of(path));
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    // One answer may be late only because the machine is busy.
    return std::min({seconds_to_look_up(), seconds_to_look_up(), seconds_to_look_up()}) >= 0.0005;
  }

  std::string identity(const std::string& path) override {
    const std::optional<struct stat> status = status_of(path);
    return status ? fmt::format("{}:{}", status->st_dev, status->st_ino) : "";
  }

  std::unique_ptr<FileReader> open_to_read(const std::string& path, const std::string& version) override {
    auto file = open_file(path, O_RDONLY, "open");
    file->spare_the_cache();
    if (version.empty()) return file;
    struct stat status{};
    if (::fstat(file->descriptor(), &status) != 0) fail(path, "look up");
    if (version_of(status) != version) throw changed_during_run(path);
    return file;
  }

  std::unique_ptr<File> open_to_write(const std::string& path) override { return open_file(path, O_RDWR, "open"); }

  void put(const std::string& path, std::string_view bytes, Durability durability) override {
    const auto file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, "create");
    file->write(0, bytes);
    if (durability == Durability::synced) file->sync();
    file->close();
  }

  void make_link(const std::string& path, const std::string& target) override {
    if (::symlink(target.c_str(), path.c_str()) != 0) fail(path, "make the link");
  }

  std::unique_ptr<File> create(const std::string& path, int64_t size) override {
    auto file = open_file(path, O_WRONLY | O_CREAT | O_EXCL, "create");
    file->reserve(size);
    return file;
  }

  std::unique_ptr<File> create_temporary(const std::string& folder) override {
    std::string path = join_path(folder, "reshard-scratch-XXXXXX");
    const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) fail(folder, "make a scratch file (--scratch names another folder)");
    ::unlink(path.c_str());
    return std::make_unique<LocalFile>(path, descriptor);
  }

  std::unique_ptr<Lock> try_lock(const std::string& folder) override {
    make_folder(folder);
    std::unique_ptr<LocalFile> file;
    std::string guard;
    // A mounted bucket has no locks that another node would see, and s3fs crashes over a lock file that is removed.
    if (mount_at(folder).kind != Mount::Kind::other) {
      const std::string path = join_path(folder, "lock");
      const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      if (descriptor < 0 && means_absent(errno)) return try_lock(folder);  // The holder has just left with the folder.
      if (descriptor < 0) fail(path, "create");
      file = std::make_unique<LocalFile>(path, descriptor);
      struct stat status{};
      if (::fstat(descriptor, &status) != 0) fail(path, "look up");
      if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
        guard = fmt::format("{:016x}.{:x}.{:x}", kernel_identity(), status.st_dev, status.st_ino);
      } else if (errno == EWOULDBLOCK) {
        return nullptr;
      }
    }
    std::unique_ptr<Lock> lease = try_lease(*this, folder, lease_term, guard);
    return lease ? std::make_unique<FolderLock>(folder, std::move(file), std::move(lease)) : nullptr;
  }

  /// Another run may remove an empty parent again just after it was made.
  void make_folder(const std::string& path) override {
    for (int tries = 0; ::mkdir(c_path(path), 0777) != 0; ++tries) {
      const int code = errno;
      if ((code == ENOENT || code == ESTALE) && tries < 3 && path != parent_of(path)) {
        make_folder(parent_of(path));
      } else if (const auto status = status_of(path); status && S_ISDIR(status->st_mode)) {
        return;
      } else {
        fail(path, "make the folder", code);
      }
    }
  }

  void sync_folder(const std::string& path) override {
    const auto folder = open_file(path, O_RDONLY | O_DIRECTORY, "open");
    if (::fsync(folder->descriptor()) != 0 && errno != EINVAL && errno != EOPNOTSUPP) fail(path, "sync");
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) == 0) return;
    const int code = errno;
    fail(from, fmt::format("rename to {}", to), code);
  }

  /// A folder keeps its other bits, such as the one by which it hands its group down.
  void set_mode(const std::string& path, int mode) override {
    const std::optional<struct stat> status = status_of(path);
    if (!status || ::chmod(c_path(path), (status->st_mode & 07000) | static_cast<mode_t>(mode)) != 0)
      fail(path, "set its permissions");
  }

  void remove(const std::string& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fail(path, "remove", error.value());
  }

  void remove_folder_if_empty(const std::string& path) override { ::rmdir(path.c_str()); }

 private:
  /// For a path that its folder has just listed.
  std::optional<FolderEntry> listed_entry(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      if (errno == EACCES) return FolderEntry{.name = base_name(path), .obstacle = Obstacle::denied};
      if (!means_absent(errno)) fail(path, "look up");
      forget_cached_names(path);
      if (std::optional<FolderEntry> entry = look_up(path); entry || !link_target(path)) return entry;
      return FolderEntry{.name = base_name(path), .obstacle = Obstacle::dangling_link};
    }
    std::optional<FolderEntry> entry = entry_with(status, base_name(path));
    if (entry && is_denied(path, *entry)) entry->obstacle = Obstacle::denied;
    return entry;
  }
};

}  // namespace

Storage& local_storage() {
  static LocalStorage storage;
  return storage;
}

}  // namespace reshard
