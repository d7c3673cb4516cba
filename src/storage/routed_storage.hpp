/// The storage that a run uses: it sends each call to the disks or the buckets, and lets an observer see it.
#pragma once

#include "storage/storage.hpp"

namespace reshard {

/// Called on the thread that makes the call.
class StorageObserver {
 public:
  virtual ~StorageObserver() = default;
  /// If this throws, the call is not made. Both arguments live until the call ends.
  virtual void begin_call(std::string_view call, const std::string& path) = 0;
  virtual void end_call() {}
};

/// `buckets` and `observer` may be null.
[[nodiscard]] std::unique_ptr<Storage> make_routed_storage(std::unique_ptr<Storage> buckets, StorageObserver* observer);

}  // namespace reshard
