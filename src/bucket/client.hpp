/// Sends the requests for one bucket: signs them, and repeats them.
#pragma once

#include "bucket/credentials.hpp"
#include "bucket/endpoint.hpp"

namespace reshard::bucket {

struct Request {
  std::string method = "GET";
  std::string key;
  std::map<std::string, std::string> query;
  Headers headers;
  std::string_view body;
  std::span<const std::span<char>> into;
  /// Tells a good answer from one that has a good status and no more. The request is repeated after the latter.
  std::function<bool(const HttpResponse&)> is_whole;
  /// Error codes, or statuses as text, that the caller deals with.
  std::vector<std::string_view> expected;
  int patience = 1;  ///< As in `HttpRequest`.
};

class Client {
 public:
  Client(std::string root, const BucketOptions& options);

  /// From any thread. Returns a success or an expected error. Other errors name `path`, and what could not be done.
  [[nodiscard]] HttpResponse send(const Request& request, const std::string& path, std::string_view action);

 private:
  [[nodiscard]] Endpoint endpoint();
  bool adopt_region(const std::string& region, const Endpoint& used);

  std::string root_;
  BucketOptions options_;
  Profile profile_;
  Http http_;
  CredentialSource credentials_;
  std::mutex mutex_;
  Endpoint endpoint_;
};

}  // namespace reshard::bucket
