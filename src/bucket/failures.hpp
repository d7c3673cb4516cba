/// What a failed answer means: whether to try again, and what to tell the user.
#pragma once

#include "bucket/endpoint.hpp"
#include "bucket/signature.hpp"

namespace reshard::bucket {

struct Failure {
  const Call& call;
  const HttpResponse& response;
  std::string code;  ///< The service's name for it, or empty.
  const Endpoint& endpoint;
  const Credentials& credentials;

  /// Empty if the answer names none.
  [[nodiscard]] std::string named_region() const;
  [[nodiscard]] bool is_wrong_region() const;
  [[nodiscard]] bool may_have_expired() const;
  /// A policy forbids it, although the credentials are good.
  [[nodiscard]] bool is_denial() const;
  [[nodiscard]] bool may_pass() const;
  /// The service's own message is left out, since some quote the request's headers.
  [[nodiscard]] std::string explanation() const;
};

}  // namespace reshard::bucket
