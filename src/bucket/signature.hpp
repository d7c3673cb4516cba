/// AWS Signature Version 4: https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_sigv-create-signed-request.html
///
/// libcurl has a signer too, but each of the versions that clusters have gets some keys or queries wrong.
#pragma once

#include <ctime>
#include <optional>

#include "bucket/http.hpp"

namespace reshard::bucket {

struct Credentials {
  std::string key_id;  ///< Empty for none: requests go unsigned.
  std::string secret;
  std::string token;  ///< Without a key it is a bearer token of Google's.
  std::optional<std::time_t> expires;

  [[nodiscard]] bool is_bearer() const { return key_id.empty() && !token.empty(); }
};

/// A request whose parts are still apart. The path and the query are not yet encoded.
struct Call {
  std::string method = "GET";
  std::string origin;  ///< "https://host:port"
  std::string path = "/";
  std::map<std::string, std::string> query;
  Headers headers;
  std::string_view body;
};

/// A body that has a `content-md5` is covered through that, and is not hashed again.
[[nodiscard]] HttpRequest signed_request(const Call& call, const Credentials& credentials, const std::string& region,
                                         std::string_view service, std::time_t now);

/// For the `content-md5` header. Empty where OpenSSL has no MD5, as in FIPS mode.
[[nodiscard]] std::string md5_base64(std::string_view bytes);

}  // namespace reshard::bucket
