#include "bucket/kept_objects.hpp"

#include "base/arithmetic.hpp"

namespace reshard::bucket {

void KeptObjects::keep(const std::string& path, const std::string& version, std::string_view bytes) {
  constexpr size_t largest_bytes = mib;
  constexpr size_t most_bytes = 16 * mib;
  if (version.empty() || bytes.size() > largest_bytes) return;
  const std::lock_guard lock(mutex_);
  if (bytes_ > most_bytes) {
    objects_.clear();
    bytes_ = 0;
  }
  objects_[{path, version}] = std::make_shared<const std::string>(bytes);
  bytes_ += path.size() + version.size() + bytes.size();
}

std::shared_ptr<const std::string> KeptObjects::find(const std::string& path, const std::string& version) {
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find({path, version});
  return found == objects_.end() ? nullptr : found->second;
}

}  // namespace reshard::bucket
