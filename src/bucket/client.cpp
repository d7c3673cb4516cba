#include "bucket/client.hpp"

#include <algorithm>
#include <array>

#include "base/process.hpp"
#include "base/text.hpp"
#include "bucket/xml.hpp"

namespace reshard::bucket {
namespace {

bool is_any(const std::string& code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

/// Even a 200 may carry one.
std::string code_of(const Request& request, const HttpResponse& response) {
  const bool is_content = response.is_success() && !request.into.empty();
  return !is_content && root_in(response.body) == "Error" ? first_of({text_in(response.body, "Code"), "Error"}) : "";
}

std::string region_named_by(const HttpResponse& response) {
  return first_of({response.header("x-amz-bucket-region"), text_in(response.body, "Region")});
}

bool is_wrong_region(const HttpResponse& response, const std::string& code) {
  return response.status == 301 || response.status == 307 ||
         is_any(code, {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion"});
}

bool may_pass(const HttpResponse& response, const std::string& code) {
  return response.is_transient() || response.is_success() ||
         is_any(code,
                {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "BadDigest",
                 "IncompleteBody", "OperationAborted", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch"});
}

bool has_expired(const std::string& code) {
  return is_any(code, {"ExpiredToken", "TokenRefreshRequired", "InvalidToken"});
}

/// The service's own message is left out, since some quote the request's headers.
std::string explain(const HttpResponse& response, const std::string& code, const Endpoint& endpoint,
                    const Credentials& credentials) {
  const std::string label = matches_glob("+([A-Za-z0-9.])", code) ? code : fmt::format("HTTP {}", response.status);
  if (response.is_untrusted)
    return fmt::format("the certificate of {} is not trusted; name its authority with --ca-bundle", endpoint.origin);
  if (response.status == 0) return fmt::format("no answer from {} ({})", endpoint.origin, response.failure);
  if (is_wrong_region(response, code)) {
    return fmt::format("the bucket is in the region {}, not {}; give --region",
                       first_of({region_named_by(response), "of another endpoint"}), endpoint.region);
  }
  if (code == "RequestTimeTooSkewed")
    return fmt::format("this machine's clock is too far from the service's, which says {}; set the clock",
                       response.header("date"));
  if (code == "NoSuchBucket") return fmt::format("there is no such bucket at {}", endpoint.origin);
  if (has_expired(code)) return fmt::format("the session token is no longer valid ({}); get new credentials", label);
  if (is_any(code, {"InvalidAccessKeyId", "SignatureDoesNotMatch"}))
    return fmt::format("{} does not accept the credentials ({}); check the key, its secret and the endpoint",
                       endpoint.origin, label);
  if (response.status == 401 || response.status == 403) {
    return fmt::format(
        "access is denied ({}); {}", label,
        credentials.key_id.empty() ? "the bucket needs credentials" : "check the policy of the bucket and the key");
  }
  if (response.is_success() && code.empty()) return fmt::format("{} gave an incomplete answer", endpoint.origin);
  return fmt::format("{} answered {}", endpoint.origin, label);
}

}  // namespace

Client::Client(std::string root, const BucketOptions& options)
    : root_(std::move(root)),
      options_(options),
      profile_(options.profile),
      http_(first_of({options.ca_bundle, environment("AWS_CA_BUNDLE"), profile_["ca_bundle"]}), options.timeout),
      credentials_(options, root_.substr(0, root_.find(':')), http_),
      endpoint_(endpoint_of(root_, options, profile_)) {}

Endpoint Client::endpoint() {
  const std::lock_guard lock(mutex_);
  return endpoint_;
}

bool Client::adopt_region(const HttpResponse& response, const Endpoint& used) {
  const std::string region = region_named_by(response);
  if (!used.is_region_guessed || region.empty()) return false;
  const std::lock_guard lock(mutex_);
  endpoint_ = endpoint_of(root_, options_, profile_, region);
  return true;
}

HttpResponse Client::send(const Request& request, const std::string& path, std::string_view action) {
  Headers headers = request.headers;
  if (request.method == "PUT") headers["content-md5"] = md5_base64(request.body);
  bool has_renewed = false;
  for (int attempt = 1;; ++attempt) {
    const Endpoint place = endpoint();
    const Credentials credentials = credentials_.get();
    const Call call{request.method, place.origin, place.path + request.key, request.query, headers, request.body};
    HttpRequest sent = signed_request(call, credentials, place.region, "s3", std::time(nullptr));
    sent.into = request.into;
    HttpResponse response = http_.exchange(sent);
    response.may_be_repeated = response.may_be_repeated || attempt > 1;

    const std::string code = code_of(request, response);
    if (response.is_success() && code.empty() && (!request.is_whole || request.is_whole(response))) return response;
    const auto is_met = [&](std::string_view one) {
      return one == code || (code != "NoSuchBucket" && one == std::to_string(response.status));
    };
    if (std::ranges::any_of(request.expected, is_met)) {
      if (response.is_success()) response.status = 400;
      return response;
    }
    if (is_wrong_region(response, code) && adopt_region(response, place)) continue;
    if (has_expired(code) && !std::exchange(has_renewed, true)) {
      credentials_.forget(credentials);
      continue;
    }
    if (!may_pass(response, code) || attempt >= most_attempts()) {
      throw Error(code == "NoSuchBucket" ? ErrorKind::input : ErrorKind::system, path,
                  fmt::format("cannot {}: {}{}", action, explain(response, code, place, credentials),
                              may_pass(response, code) ? fmt::format(", in {}", counted(attempt, "attempt")) : ""));
    }
    back_off(attempt);
  }
}

}  // namespace reshard::bucket
