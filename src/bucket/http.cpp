#include "bucket/http.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <thread>
#include <utility>

#include <curl/curl.h>

#include "base/arithmetic.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard::bucket {
namespace {

constexpr size_t most_body_bytes = 64 * mib;

struct Dialogue {
  CURL* handle;
  std::string_view unsent;
  std::span<const std::span<char>> buffers;
  size_t filled = 0;  ///< Of the first buffer.
  HttpResponse response;
  Seconds patience{};
  curl_off_t moved = 0;
  std::chrono::steady_clock::time_point last_move = std::chrono::steady_clock::now();

  /// libcurl's own limit is on the speed, and would cut off a completion that sends a space now and then.
  static int is_silent_too_long(void* data, curl_off_t /*to_get*/, curl_off_t got, curl_off_t /*to_send*/,
                                curl_off_t sent) {
    auto& self = *static_cast<Dialogue*>(data);
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(self.moved, got + sent) != got + sent) self.last_move = now;
    return now - self.last_move > self.patience ? 1 : 0;
  }

  static size_t send(char* into, size_t /*one*/, size_t room, void* data) {
    auto& self = *static_cast<Dialogue*>(data);
    const size_t count = self.unsent.copy(into, room);
    self.unsent.remove_prefix(count);
    return count;
  }

  static size_t take_header(char* bytes, size_t /*one*/, size_t size, void* data) {
    const std::string_view line(bytes, size);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string name(line.substr(0, colon));
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      static_cast<Dialogue*>(data)->response.headers[name] = trimmed(line.substr(colon + 1));
    }
    return size;
  }

  /// Taking less than was offered ends the dialogue.
  static size_t take_body(char* bytes, size_t /*one*/, size_t size, void* data) {
    auto& self = *static_cast<Dialogue*>(data);
    long status = 0;
    ::curl_easy_getinfo(self.handle, CURLINFO_RESPONSE_CODE, &status);
    if (status != 206) return self.response.body.append(bytes, size).size() <= most_body_bytes ? size : 0;
    size_t taken = 0;
    while (taken < size && !self.buffers.empty()) {
      const size_t count = std::min(size - taken, self.buffers.front().size() - self.filled);
      std::copy_n(bytes + taken, count, self.buffers.front().data() + self.filled);
      taken += count;
      self.filled += count;
      if (self.filled != self.buffers.front().size()) continue;
      self.buffers = self.buffers.subspan(1);
      self.filled = 0;
    }
    self.response.bytes_taken += static_cast<int64_t>(taken);
    return taken;
  }
};

std::unique_ptr<curl_slist, void (*)(curl_slist*)> list_of(const Headers& headers) {
  // An empty value keeps libcurl from adding a header of its own.
  curl_slist* list = ::curl_slist_append(nullptr, "Expect:");
  for (const auto& [name, value] : headers) {
    if (value.find_first_of("\r\n") != std::string::npos) {
      ::curl_slist_free_all(list);
      throw usage_error("the value for the header {} has a line break in it", name);
    }
    list = ::curl_slist_append(list, fmt::format("{}: {}", name, value).c_str());
  }
  return {list, ::curl_slist_free_all};
}

}  // namespace

Http::Handle Http::take_handle() {
  static const CURLcode started = ::curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(::curl_easy_init(), ::curl_easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  ensure(started == CURLE_OK && handle != nullptr, "libcurl to start");
  ::curl_easy_reset(handle.get());
  return handle;
}

HttpResponse Http::exchange(const HttpRequest& request) {
  Handle handle = take_handle();
  const auto set = [&](CURLoption option, auto value) { ::curl_easy_setopt(handle.get(), option, value); };
  Dialogue dialogue{handle.get(), request.body, request.into};
  const auto headers = list_of(request.headers);
  const long seconds = std::max(1L, std::lround(timeout_.count()));
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "reshard/" RESHARD_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, request.is_link_local ? 1L : std::min(seconds, 15L));
  dialogue.patience = timeout_ * request.patience;
  set(CURLOPT_XFERINFOFUNCTION, Dialogue::is_silent_too_long);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_BUFFERSIZE, 256 * kib);
  set(CURLOPT_UPLOAD_BUFFERSIZE, 256 * kib);
  if (request.is_link_local) set(CURLOPT_NOPROXY, "*");
  if (request.is_link_local) set(CURLOPT_TIMEOUT, 2L);
  if (!ca_bundle_.empty()) set(CURLOPT_CAINFO, ca_bundle_.c_str());
  set(CURLOPT_HEADERFUNCTION, Dialogue::take_header);
  set(CURLOPT_WRITEFUNCTION, Dialogue::take_body);
  set(CURLOPT_READFUNCTION, Dialogue::send);
  for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA})
    set(data, &dialogue);
  set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
  if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
  }
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());

  curl_socket_t reused = CURL_SOCKET_BAD;
  ::curl_easy_getinfo(handle.get(), CURLINFO_ACTIVESOCKET, &reused);
  const CURLcode code = ::curl_easy_perform(handle.get());
  long connections = 0;
  ::curl_easy_getinfo(handle.get(), CURLINFO_NUM_CONNECTS, &connections);
  HttpResponse& response = dialogue.response;
  if (code == CURLE_OK) ::curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &response.status);
  if (code != CURLE_OK)
    response.failure = ::curl_easy_strerror(code == CURLE_ABORTED_BY_CALLBACK ? CURLE_OPERATION_TIMEDOUT : code);
  // libcurl repeats a request whose reused connection dies.
  response.may_be_repeated = reused != CURL_SOCKET_BAD && connections != 0;
  response.is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(handle));
  return std::move(response);
}

std::optional<std::time_t> time_of(const HttpResponse& response) {
  const std::time_t time = ::curl_getdate(response.header("date").c_str(), nullptr);
  return time < 0 ? std::nullopt : std::optional(time);
}

std::string uri_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool stays =
        (byte < 128 && std::isalnum(byte) != 0) || contains("-._~", {&letter, 1}) || contains(kept, {&letter, 1});
    encoded += stays ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string form_decode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i] == '+' ? ' ' : text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = text.data() + i + 1;
      unsigned char spelt = 0;
      if (std::from_chars(digits, digits + 2, spelt, 16).ptr == digits + 2) std::tie(byte, i) = std::pair(spelt, i + 2);
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

int most_attempts() {
  return static_cast<int>(std::clamp<int64_t>(parse_count(environment("AWS_MAX_ATTEMPTS")).value_or(10), 1, 100));
}

void back_off(int failed_attempts) {
  std::this_thread::sleep_for(Seconds(std::min(std::ldexp(0.05, failed_attempts), 20.0) * random_fraction()));
}

}  // namespace reshard::bucket
