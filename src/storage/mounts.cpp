#include "storage/mounts.hpp"

#include <tuple>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/endian.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr std::uint32_t lustre_magic = 0x0bd00bd0;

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
    case 0x6969:  // NFS
    case lustre_magic:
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

/// From a folder's default layout: `lov_user_md`, or the last component of a `lov_comp_md_v1`, in which most of a
/// large file lies.
std::int64_t stripe_on_lustre(const std::string& folder) {
  std::string layout(4096, '\0');
  const ssize_t length = ::getxattr(folder.c_str(), "lustre.lov", layout.data(), layout.size());
  const auto word = [&](size_t at) {
    return std::cmp_less_equal(at + 4, length) ? load<std::uint32_t>(&layout[at]) : 0;
  };
  const size_t components = word(0) == 0x0bd60bd0 ? word(12) >> 16 : 0;
  const size_t start = components == 0 ? 0 : word(32 + (components - 1) * 48 + 24);
  return word(start) == 0x0bd10bd0 || word(start) == 0x0bd30bd0 ? word(start + 24) : 0;
}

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
  const auto magic = static_cast<std::uint32_t>(system.f_type);
  Mount mount{kind_with_magic(magic), status.st_dev};
  if (mount.kind == Mount::Kind::shared)
    mount.stripe_bytes = magic == lustre_magic ? stripe_on_lustre(or_current_folder(path)) : system.f_bsize;
  return mount;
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
