/// Files and folders of a source that are listed but cannot be read. One is an error only if the checkpoint needs it.
#pragma once

#include <string>

#include "base/errors.hpp"
#include "storage/storage.hpp"

namespace reshard {

struct Unreadable {
  std::string name;  ///< Relative to the source.
  std::string path;
  Obstacle obstacle = Obstacle::denied;
  bool was_entered = false;  ///< A reader has looked into it, and has taken it for an empty folder.

  [[nodiscard]] std::string_view reason() const {
    return obstacle == Obstacle::denied ? "cannot be read: Permission denied" : "is a link that leads nowhere";
  }
  [[nodiscard]] Error error() const {
    const bool is_denied = obstacle == Obstacle::denied;
    return {
        is_denied ? ErrorKind::system : ErrorKind::input, path,
        fmt::format("{}; the checkpoint needs it, so {}", reason(),
                    is_denied ? "have its owner allow that" : "restore its target, or remove the link to go without")};
  }
};

}  // namespace reshard
