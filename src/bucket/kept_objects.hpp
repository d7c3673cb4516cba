/// The small objects that have been read or written whole. One version of an object never changes, so it need not be
/// asked for twice.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace reshard::bucket {

class KeptObjects {
 public:
  /// From any thread, as is `find`. It forgets all others when they have grown too many.
  void keep(const std::string& path, const std::string& version, std::string_view bytes);
  /// Null if that version is not here.
  [[nodiscard]] std::shared_ptr<const std::string> find(const std::string& path, const std::string& version);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const std::string>> objects_;
  size_t bytes_ = 0;
};

}  // namespace reshard::bucket
