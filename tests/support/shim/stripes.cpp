/// Preloaded into the real program, it stands in for a parallel file system.
///
///     STRIPES_MAGIC    what statfs gives as the type, in hexadecimal
///     STRIPES_BLOCK    what it gives as the size of blocks
///     STRIPES_LAYOUT   a file with the attribute lustre.lov of every folder
#include <cstdlib>
#include <fstream>

#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace {

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "0" : value;
}

}  // namespace

extern "C" int statfs(const char* file, struct statfs* buf) noexcept {
  const auto result = static_cast<int>(::syscall(SYS_statfs, file, buf));
  buf->f_type = std::strtol(variable("STRIPES_MAGIC"), nullptr, 16);
  buf->f_bsize = std::strtol(variable("STRIPES_BLOCK"), nullptr, 10);
  return result;
}

extern "C" ssize_t getxattr(const char* /*path*/, const char* /*name*/, void* value, size_t size) noexcept {
  std::ifstream layout(variable("STRIPES_LAYOUT"), std::ios::binary);
  return layout ? layout.read(static_cast<char*>(value), static_cast<std::streamsize>(size)).gcount() : -1;
}
