/// What the tests that run on several ranks share.
#pragma once

#include <optional>

#include "comm/group.hpp"
#include "support/files.hpp"

namespace reshard::test {

/// All the ranks that mpirun started.
[[nodiscard]] Group& world();

/// One temporary folder for all the ranks. Making and destroying it are collective.
class SharedFolder {
 public:
  SharedFolder() : path_(from_rank(world(), 0, [&] { return owned_.emplace().path(); })) {}
  ~SharedFolder() { world().barrier(); }
  SharedFolder(const SharedFolder&) = delete;
  SharedFolder& operator=(const SharedFolder&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::optional<TemporaryFolder> owned_;
  std::string path_;
};

}  // namespace reshard::test
