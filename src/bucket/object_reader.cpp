#include "bucket/object_reader.hpp"

#include <algorithm>
#include <deque>

#include "base/text.hpp"

namespace reshard::bucket {
namespace {

/// Parsers read a few bytes at a time, and mostly near those that they read last. So a read this short fetches a
/// window around itself, which grows for as long as each begins where the last has ended.
constexpr int64_t short_read_bytes = 2 * kib;
/// The first two windows are mostly an archive's head and its directory.
constexpr int64_t first_window_bytes = 32 * kib;
constexpr int64_t widest_window_bytes = 256 * kib;
constexpr size_t most_windows = 3;

std::string unquoted(std::string tag) {
  std::erase(tag, '"');
  return tag;
}

class ObjectReader final : public FileReader {
 public:
  ObjectReader(Client& client, KeptObjects& kept, std::string path, std::string key, std::string version)
      : client_(client), kept_(kept), path_(std::move(path)), key_(std::move(key)), version_(std::move(version)) {}

  void read(int64_t offset, std::span<const std::span<char>> buffers) override {
    Range wanted{offset, offset};
    for (const std::span<char> buffer : buffers) wanted.end += std::ssize(buffer);
    if (wanted.empty()) return;
    const std::shared_ptr<const Window> window = window_with(wanted);
    if (!window) return void(fetch(wanted, wanted.end, buffers));
    const char* from = window->bytes.data() + (offset - window->begin);
    for (const std::span<char> buffer : buffers)
      std::copy_n(std::exchange(from, from + buffer.size()), buffer.size(), buffer.data());
  }

 private:
  struct Window {
    int64_t begin = 0;
    std::string bytes;

    [[nodiscard]] Range range() const { return {begin, begin + std::ssize(bytes)}; }
  };

  /// Null for a long read that no window holds.
  std::shared_ptr<const Window> window_with(Range wanted) {
    std::unique_lock lock(mutex_);
    if (const auto bytes = windows_.empty() ? kept_.find(path_, version_) : nullptr)
      windows_.push_back(std::make_shared<Window>(Window{0, *bytes}));
    const int64_t around = windows_.size() < 2 ? first_window_bytes : short_read_bytes;
    int64_t ahead = around;
    for (const auto& window : windows_) {
      const Range held = window->range();
      if (wanted.within(held) == wanted) return window;
      if (wanted.end > held.end && wanted.begin < held.end + short_read_bytes)
        ahead = std::min(2 * held.size(), widest_window_bytes);
    }
    lock.unlock();
    if (wanted.size() > short_read_bytes) return nullptr;
    auto window = std::make_shared<Window>(Window{std::max<int64_t>(wanted.begin - around / 2, 0)});
    window->bytes.resize(wanted.end + ahead - window->begin);
    const std::span<char> room(window->bytes);
    window->bytes.resize(fetch(window->range(), wanted.end, {&room, 1}));
    lock.lock();
    windows_.push_front(window);
    if (windows_.size() > most_windows) windows_.pop_back();
    return window;
  }

  /// The object must reach `needed_end`. Returns how many bytes there were.
  int64_t fetch(Range range, int64_t needed_end, std::span<const std::span<char>> buffers) {
    Request request{.key = key_,
                    .headers = {{"range", fmt::format("bytes={}-{}", range.begin, range.end - 1)}},
                    .into = buffers,
                    .expected = {"404", "412", "416"}};
    if (const std::lock_guard lock(mutex_); !version_.empty()) request.headers["if-match"] = version_;
    request.is_whole = [&](const HttpResponse& response) {
      // A range that covers all of the object may be answered with all of it. An error in a 200 has no ETag.
      if (response.status == 200 && !response.header("etag").empty()) {
        if (range.begin == 0 && std::ssize(response.body) <= range.end) return true;
        throw Error(ErrorKind::system, path_,
                    "cannot read: the service sends the whole object for a part of it; download it with another tool");
      }
      const std::string span = fmt::format("bytes {}-{}/", range.begin, range.begin + response.bytes_taken - 1);
      return response.status == 206 && response.header("content-range").starts_with(span);
    };
    HttpResponse response = client_.send(request, path_, "read");
    for (size_t i = 0; response.status == 200 && i < buffers.size(); ++i)
      response.bytes_taken +=
          static_cast<int64_t>(response.body.copy(buffers[i].data(), buffers[i].size(), response.bytes_taken));
    if (response.status == 404) throw file_error(path_, "has disappeared during the run");

    const std::lock_guard lock(mutex_);
    const std::string version = response.header("etag");
    if (version_.empty()) version_ = version;
    const bool is_other = !version.empty() && unquoted(version) != unquoted(version_);
    if (!response.is_success() || is_other || range.begin + response.bytes_taken < needed_end)
      throw changed_during_run(path_);
    const bool is_all =
        response.status == 200 || response.header("content-range").ends_with(fmt::format("/{}", response.bytes_taken));
    if (is_all && buffers.size() == 1)
      kept_.keep(path_, version_, {buffers.front().data(), static_cast<size_t>(response.bytes_taken)});
    return response.bytes_taken;
  }

  Client& client_;
  KeptObjects& kept_;
  std::string path_;
  std::string key_;
  std::mutex mutex_;
  std::string version_;
  std::deque<std::shared_ptr<const Window>> windows_;
};

}  // namespace

std::unique_ptr<FileReader> open_object(Client& client, KeptObjects& kept, std::string path, std::string key,
                                        std::string version) {
  return std::make_unique<ObjectReader>(client, kept, std::move(path), std::move(key), std::move(version));
}

}  // namespace reshard::bucket
