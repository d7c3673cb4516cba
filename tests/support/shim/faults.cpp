/// Preloaded into the real program, it numbers the C library's calls on files under a folder, and spoils one of them.
///
///     FAULT_ROOT   that folder
///     FAULT_LOG    a file that gets a line for each call: rank, number, name, offset, size and path
///     FAULT        "RANK CALL N ACTION": at the Nth call of that name, or of "any", or the Nth byte of "bytes" written
///
/// An ACTION is an errno, or "kill", "hang", "freeze", "flip" (a written bit), "signal-N", or "short", which from then
/// on halves every read and write.
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <tuple>

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

namespace {

std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

struct Plan {
  Plan() {
    std::istringstream(variable("FAULT")) >> rank >> call >> number >> action;
    if (const std::string path = variable("FAULT_LOG"); !path.empty())
      log = static_cast<int>(
          ::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  }

  std::string root = variable("FAULT_ROOT", "nowhere");
  std::string own_rank = variable("OMPI_COMM_WORLD_RANK", "0");
  std::string rank;
  std::string call;
  std::string action;
  long number = 0;
  int log = -1;
  std::atomic<long> calls = 0;
  std::atomic<long> counted = 0;
  std::atomic<bool> is_short = false;
};

Plan& plan() {
  static auto* const one = new Plan;
  return *one;
}

std::string path_of(int descriptor) {
  std::string path(4096, '\0');
  const ssize_t length = ::syscall(SYS_readlinkat, AT_FDCWD, ("/proc/self/fd/" + std::to_string(descriptor)).c_str(),
                                   path.data(), path.size());
  return path.substr(0, length < 0 ? 0 : length);
}

void log(const std::string& name, const std::string& path, long offset, long size) {
  Plan& all = plan();
  std::ostringstream line;
  line << all.own_rank << ' ' << all.calls << ' ' << name << ' ' << offset << ' ' << size << ' ' << path << '\n';
  if (all.log >= 0) ::syscall(SYS_write, all.log, line.str().data(), line.str().size());
}

enum class Fate : char { pass, fail, flip, halve };

Fate fate_of(const std::string& name, const std::string& path, long offset = 0, long size = 0) {
  Plan& all = plan();
  if (!path.starts_with(all.root)) return Fate::pass;
  ++all.calls;
  log(name, path, offset, size);
  const long weight = all.call == "bytes" && name == "pwrite" ? size : all.call == name || all.call == "any" ? 1 : 0;
  const long before = all.counted.fetch_add(weight);
  if (all.rank != all.own_rank || before >= all.number || before + weight < all.number)
    return all.is_short ? Fate::halve : Fate::pass;
  log("FAULT", path, 0, 0);
  if (all.action == "flip") return Fate::flip;
  if (all.action == "short") all.is_short = true;
  if (all.action == "kill") ::kill(::getpid(), SIGKILL);
  if (all.action == "freeze") ::kill(::getpid(), SIGSTOP);
  if (all.action.starts_with("signal-")) std::ignore = std::raise(std::stoi(all.action.substr(7)));
  while (all.action == "hang" || all.action == "kill") ::pause();
  errno = static_cast<int>(std::strtol(all.action.c_str(), nullptr, 10));
  return errno != 0 ? Fate::fail : Fate::pass;
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

template <class Result, class... Parameters>
Result pass_on(Result (*ours)(Parameters...), const char* name, const std::string& path,
               std::type_identity_t<Parameters>... arguments) {
  if (fate_of(name, path) != Fate::fail) return real(ours, name)(arguments...);
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  return fate_of("open", path) == Fate::fail ? -1 : real(open, "open")(path, flags, mode);
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  const Fate fate = fate_of("pwrite", path_of(file), offset, static_cast<long>(size));
  if (fate == Fate::fail) return -1;
  std::string spoilt = fate == Fate::flip ? std::string(static_cast<const char*>(bytes), size) : "";
  if (!spoilt.empty()) spoilt[size / 2] ^= 1;
  const ssize_t put = real(pwrite, "pwrite")(file, spoilt.empty() ? bytes : spoilt.data(),
                                             fate == Fate::halve ? (size + 1) / 2 : size, offset);
  if (put > 0 && path_of(file).starts_with(plan().root)) log("written", path_of(file), offset, put);
  return put;
}

ssize_t preadv(int file, const iovec* parts, int count, off_t offset) {
  const Fate fate = fate_of("preadv", path_of(file), offset);
  const iovec half{parts->iov_base, (parts->iov_len + 1) / 2};
  if (fate == Fate::halve) return real(preadv, "preadv")(file, &half, 1, offset);
  return fate == Fate::fail ? -1 : real(preadv, "preadv")(file, parts, count, offset);
}

int fsync(int file) {
  const int result = pass_on(fsync, "fsync", path_of(file), file);
  if (result == 0 && path_of(file).starts_with(plan().root)) log("synced", path_of(file), 0, 0);
  return result;
}

/// The descriptor is gone even if it fails.
int close(int file) {
  const Fate fate = fate_of("close", path_of(file));
  const int code = errno;
  const int result = real(close, "close")(file);
  return fate == Fate::fail ? errno = code, -1 : result;
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return pass_on(fallocate, "fallocate", path_of(file), file, mode, offset, size);
}
int flock(int file, int how) noexcept { return pass_on(flock, "flock", path_of(file), file, how); }
int fstat(int file, struct stat* status) noexcept { return pass_on(fstat, "fstat", path_of(file), file, status); }
int stat(const char* path, struct stat* status) noexcept { return pass_on(stat, "stat", path, path, status); }
int mkdir(const char* path, mode_t mode) noexcept { return pass_on(mkdir, "mkdir", path, path, mode); }
int rename(const char* from, const char* to) noexcept { return pass_on(rename, "rename", to, from, to); }
int symlink(const char* target, const char* path) noexcept { return pass_on(symlink, "symlink", path, target, path); }
int remove(const char* path) noexcept { return pass_on(remove, "remove", path, path); }
int rmdir(const char* path) noexcept { return pass_on(rmdir, "rmdir", path, path); }
int unlinkat(int folder, const char* name, int flags) noexcept {
  return pass_on(unlinkat, "unlinkat", path_of(folder) + "/" + name, folder, name, flags);
}
DIR* fdopendir(int folder) { return pass_on(fdopendir, "fdopendir", path_of(folder), folder); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
