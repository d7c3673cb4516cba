#include "storage/mounts.hpp"

#include <tuple>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "storage/path.hpp"

namespace reshard {
namespace {

Mount::Kind kind_with_magic(std::uint32_t magic) {
  switch (magic) {
    case 0xef53:      // ext2 to ext4
    case 0x58465342:  // XFS
    case 0x9123683e:  // Btrfs
    case 0x2fc12fc1:  // ZFS
    case 0xf2f52010:  // F2FS
    case 0x794c7630:  // OverlayFS
    case 0x01021994:  // tmpfs
    case 0x858458f6:  // ramfs
      return Mount::Kind::local;
    case 0x6969:      // NFS
    case 0x0bd00bd0:  // Lustre
    case 0x47504653:  // GPFS
    case 0x19830326:  // BeeGFS
    case 0x00c36400:  // CephFS
    case 0xaad7aaea:  // PanFS
    case 0x18031977:  // WekaFS
      return Mount::Kind::shared;
    default: return Mount::Kind::other;
  }
}

std::string or_current_folder(const std::string& path) { return path.empty() ? "." : path; }

/// An NFS client asks the server about a folder that is opened, and drops its names if it has changed.
void reopen_folder(const std::string& path) {
  const int descriptor = ::open(or_current_folder(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor >= 0) ::close(descriptor);
}

}  // namespace

Mount mount_at(const std::string& path) {
  struct statfs system{};
  if (::statfs(or_current_folder(path).c_str(), &system) != 0)
    return path == parent_of(path) ? Mount() : mount_at(parent_of(path));
  struct stat status{};
  ::stat(or_current_folder(path).c_str(), &status);
  return {kind_with_magic(static_cast<std::uint32_t>(system.f_type)), status.st_dev};
}

void forget_cached_names(const std::string& path) {
  const std::string folder = parent_of(path);
  if (folder == path) return;
  forget_cached_names(folder);
  if (mount_at(folder).kind == Mount::Kind::local) return;
  reopen_folder(folder);
  // FUSE looks a name up again when it is about to be made. This call always fails, as a folder cannot be linked.
  std::ignore = ::link("/", path.c_str());
}

}  // namespace reshard
