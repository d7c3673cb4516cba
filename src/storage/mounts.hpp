/// What kind of file system a path lies on, and how to see what other machines have done there.
#pragma once

#include <cstdint>
#include <string>

namespace reshard {

struct Mount {
  enum class Kind : std::uint8_t {
    local,   ///< A disk or memory of this machine.
    shared,  ///< Several machines can write parts of one file, and a folder is renamed in one step.
    other,   ///< Not known to do either. Every FUSE mount is of this kind, since it may stand for a bucket.
  };

  Kind kind = Kind::other;
  std::uint64_t device = 0;
  std::int64_t stripe_bytes = 0;  ///< Of new files there, if a shared file system tells it.
};

/// Of the path, or of the nearest folder above it that exists.
[[nodiscard]] Mount mount_at(const std::string& path);

/// Makes this machine look up each part of the path again. A client of a network file system trusts a name, or its
/// absence, for up to a minute, and goes on finding a folder under the name that another machine has taken from it.
void forget_cached_names(const std::string& path);

}  // namespace reshard
