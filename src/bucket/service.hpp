/// The buckets that one set of options leads to.
#pragma once

#include "bucket/client.hpp"

namespace reshard::bucket {

inline constexpr const char* mark_header = "x-amz-meta-reshard-run";

class Service {
 public:
  explicit Service(BucketOptions options) : options_(std::move(options)) {}

  /// That of the bucket in which the URL lies.
  [[nodiscard]] Client& client(const std::string& path);
  /// To the object at `path`.
  HttpResponse send(const std::string& path, std::string_view action, Request request);
  /// Only the output's files bear a `mark`. The others are read again and again, and so keep the usual storage class.
  [[nodiscard]] Headers headers_for_new_object(const std::string& mark) const;

 private:
  BucketOptions options_;
  std::mutex mutex_;
  std::map<std::string, Client> clients_;
};

[[nodiscard]] std::string key_of(const std::string& path);

/// For `Request::is_whole`: the answer is an XML document with this root.
[[nodiscard]] std::function<bool(const HttpResponse&)> has_root(const char* name);

/// What `work` returns, or nothing if a policy forbids it.
template <class Work>
[[nodiscard]] auto unless_denied(Work&& work) -> std::optional<decltype(work())> {
  try {
    return std::forward<Work>(work)();
  } catch (const AccessDenied&) {
    return std::nullopt;
  }
}

}  // namespace reshard::bucket
