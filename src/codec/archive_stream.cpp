#include "codec/archive_stream.hpp"

namespace reshard {

ArchiveStream::ArchiveStream(const Window& file, int64_t read_bytes, std::string_view what, void (*prepare)(archive*))
    : file_(file), read_bytes_(read_bytes), what_(what), archive_(::archive_read_new(), ::archive_read_free) {
  ensure(archive_ != nullptr, "libarchive to start");
  prepare(get());
  const auto read = [](archive* /*from*/, void* data, const void** bytes) -> la_ssize_t {
    auto& self = *static_cast<ArchiveStream*>(data);
    try {
      self.buffer_ =
          self.file_.read(self.position_, std::min(self.read_bytes_, self.file_.length - self.position_), self.what_);
    } catch (...) {
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    self.position_ += std::ssize(self.buffer_);
    *bytes = self.buffer_.data();
    return std::ssize(self.buffer_);
  };
  const auto skip = [](archive* /*from*/, void* data, la_int64_t count) -> la_int64_t {
    auto& self = *static_cast<ArchiveStream*>(data);
    count = std::min(count, self.file_.length - self.position_);
    self.position_ += count;
    return count;
  };
  check(::archive_read_open2(get(), this, nullptr, read, skip, nullptr));
}

int64_t ArchiveStream::check(int64_t status) const {
  if (failure_) std::rethrow_exception(failure_);
  if (status >= 0 || status == ARCHIVE_WARN) return status;
  const char* reason = ::archive_error_string(get());
  throw input_error("{} is damaged or cut short ({}); restore the file from a copy", what_,
                    reason == nullptr ? "unreadable" : reason);
}

}  // namespace reshard
