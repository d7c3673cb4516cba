/// The only place with POSIX file calls.
#include <algorithm>
#include <cerrno>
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

#include "base/text.hpp"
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
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  void read(int64_t offset, std::span<const std::span<char>> buffers) override {
    std::vector<iovec> parts;
    parts.reserve(buffers.size());
    for (const std::span<char> buffer : buffers) {
      if (!buffer.empty()) parts.push_back({buffer.data(), buffer.size()});
    }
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

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  std::string path_;
  int descriptor_;
};

std::unique_ptr<LocalFile> open_file(const std::string& path, int flags, std::string_view action) {
  const int descriptor = retry_if_interrupted([&] { return ::open(c_path(path), flags | O_CLOEXEC, 0666); });
  if (descriptor < 0 && errno == ENOENT && flags == O_RDONLY) throw file_error(path, "has disappeared during the run");
  if (descriptor < 0) fail(path, action);
  return std::make_unique<LocalFile>(path, descriptor);
}

class LocalStorage final : public Storage {
 public:
  std::optional<FolderEntry> look_up(const std::string& path) override {
    struct stat status{};
    if (::stat(c_path(path), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG) return std::nullopt;
      fail(path, "look up");
    }
    if (S_ISDIR(status.st_mode)) return FolderEntry{base_name(path), 0, true};
    if (S_ISREG(status.st_mode)) return FolderEntry{base_name(path), status.st_size, false};
    return std::nullopt;
  }

  std::vector<FolderEntry> list(const std::string& folder) override {
    std::vector<FolderEntry> entries;
    std::error_code error;
    std::filesystem::directory_iterator item(c_path(folder), error);
    if (error.value() == ENOENT || error.value() == ENOTDIR) return entries;
    for (; !error && item != std::filesystem::directory_iterator(); item.increment(error)) {
      if (auto entry = look_up(item->path().string())) entries.push_back(std::move(*entry));
    }
    if (error) fail(folder, "list", error.value());
    return entries;
  }

  std::string resolve(const std::string& path) override {
    std::error_code missing;
    const std::filesystem::path target = std::filesystem::canonical(c_path(path), missing);
    return missing ? path : target.string();
  }

  bool same_file(const std::string& a, const std::string& b) override {
    std::error_code missing;
    return std::filesystem::equivalent(c_path(a), c_path(b), missing);
  }

  std::unique_ptr<File> open_to_read(const std::string& path) override { return open_file(path, O_RDONLY, "open"); }
  std::unique_ptr<File> open_to_write(const std::string& path) override { return open_file(path, O_WRONLY, "open"); }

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

  std::unique_ptr<File> try_lock(const std::string& path) override {
    auto file = open_file(path, O_RDWR | O_CREAT, "create");
    // Some parallel file systems are mounted without locks. There we go on unguarded.
    if (::flock(file->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return nullptr;
    // The holder removes the file as it leaves, and a lock on a removed file guards nothing.
    struct stat status{};
    if (::fstat(file->descriptor(), &status) == 0 && status.st_nlink == 0) return nullptr;
    return file;
  }

  void make_folder(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(c_path(path), error);
    if (error) fail(path, "make the folder", error.value());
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

  void remove(const std::string& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fail(path, "remove", error.value());
  }

  void remove_folder_if_empty(const std::string& path) override { ::rmdir(path.c_str()); }
};

}  // namespace

Storage& local_storage() {
  static LocalStorage storage;
  return storage;
}

}  // namespace reshard
