/// libarchive's reader, fed from a window.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include <archive.h>

#include "storage/input_files.hpp"

namespace reshard {

class ArchiveStream {
 public:
  /// `prepare` says which formats and filters to accept. `what` names the content, for messages.
  ArchiveStream(const Window& file, int64_t read_bytes, std::string_view what, void (*prepare)(archive*));

  [[nodiscard]] archive* get() const { return archive_.get(); }
  /// Throws what went wrong if `status`, from a call to libarchive, is an error, and otherwise returns it.
  int64_t check(int64_t status) const;

 private:
  Window file_;
  int64_t read_bytes_;
  std::string_view what_;
  int64_t position_ = 0;
  std::string buffer_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace reshard
