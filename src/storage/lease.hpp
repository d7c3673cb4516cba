/// A lock that asks for none of the storage, and so holds in buckets and between the nodes of any file system.
///
/// A contender writes a file of its own into the folder, and then lists the folder. It holds the lock if it finds no
/// other's. Of two contenders at least one sees the other, so this needs consistent listings and no conditional writes.
/// A holder rewrites its file all the time. One that does not change for a whole term was left by a dead run.
#pragma once

#include "base/periodic.hpp"
#include "storage/storage.hpp"

namespace reshard {

inline constexpr Seconds lease_term{30};

/// Null if another run holds it. It takes up to a term to find that one on another host has died.
/// `guard` names a lock of the kernel that the caller holds as well. Another lease with that guard has no live holder.
[[nodiscard]] std::unique_ptr<Lock> try_lease(Storage& storage, const std::string& folder, Seconds term = lease_term,
                                              const std::string& guard = "");

}  // namespace reshard
