/// One HTTP exchange, over a pool of connections. The only place with libcurl calls.
#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/periodic.hpp"

namespace reshard::bucket {

/// The names are in lower case.
using Headers = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  Headers headers;
  std::string_view body;
  /// Takes the body of a 206 answer, in place of `HttpResponse::body`.
  std::span<const std::span<char>> into;
  int patience = 1;            ///< How many timeouts the connection may be silent.
  bool is_link_local = false;  ///< To a machine's own metadata service: no proxy, and little patience.
};

struct HttpResponse {
  long status = 0;               ///< Zero if no whole answer came.
  std::string failure;           ///< Then, why not.
  bool is_untrusted = false;     ///< The server's certificate did not pass.
  bool may_be_repeated = false;  ///< The server may have acted on the request more than once.
  Headers headers;
  std::string body;
  std::int64_t bytes_taken = 0;  ///< By `HttpRequest::into`.

  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  [[nodiscard]] bool is_success() const { return status / 100 == 2; }
  /// Whether the same request may well succeed a little later.
  [[nodiscard]] bool is_transient() const {
    return (status == 0 && !is_untrusted) || status == 408 || status == 429 || (status >= 500 && status != 501);
  }
};

class Http {
 public:
  Http(std::string ca_bundle, Seconds timeout) : ca_bundle_(std::move(ca_bundle)), timeout_(timeout) {}

  /// From any thread. It follows no redirect, and never throws for what the network does.
  [[nodiscard]] HttpResponse exchange(const HttpRequest& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;
  Handle take_handle();

  std::string ca_bundle_;
  Seconds timeout_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

/// When the answer was given, by the server's clock.
[[nodiscard]] std::optional<std::time_t> time_of(const HttpResponse& response);

/// Percent-encodes all but the unreserved characters, and those of `kept`.
[[nodiscard]] std::string uri_encode(std::string_view text, std::string_view kept = "");
/// As listings encode keys, with `+` for a space.
[[nodiscard]] std::string form_decode(std::string_view text);

/// How often a request is tried in all: $AWS_MAX_ATTEMPTS, or 10.
[[nodiscard]] int most_attempts();
/// Sleeps a random time, up to one that doubles with each failed attempt.
void back_off(int failed_attempts);

}  // namespace reshard::bucket
