#include "bucket/client.hpp"

#include <algorithm>
#include <filesystem>

#include "base/process.hpp"
#include "base/text.hpp"
#include "bucket/failures.hpp"
#include "bucket/xml.hpp"

namespace reshard::bucket {
namespace {

/// Even a 200 may carry one.
std::string code_of(const Request& request, const HttpResponse& response) {
  const bool is_content = response.is_success() && !request.into.empty();
  return !is_content && root_in(response.body) == "Error" ? first_of({text_in(response.body, "Code"), "Error"}) : "";
}

/// A libcurl that is shipped with reshard knows only where they lay on the machine that built it.
std::string system_certificates() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::error_code unknown; std::filesystem::exists(path, unknown)) return path;
  }
  return "";
}

}  // namespace

Client::Client(std::string root, const BucketOptions& options)
    : root_(std::move(root)),
      options_(options),
      profile_(options.profile),
      http_(first_of({options.ca_bundle, environment("AWS_CA_BUNDLE"), profile_["ca_bundle"],
                      environment("SSL_CERT_FILE"), system_certificates()}),
            options.timeout),
      credentials_(options, root_.substr(0, root_.find(':')), http_),
      endpoint_(endpoint_of(root_, options, profile_)) {}

Endpoint Client::endpoint() {
  const std::lock_guard lock(mutex_);
  return endpoint_;
}

bool Client::adopt_region(const std::string& region, const Endpoint& used) {
  if (!used.is_region_guessed || region.empty()) return false;
  const std::lock_guard lock(mutex_);
  endpoint_ = endpoint_of(root_, options_, profile_, region);
  return true;
}

HttpResponse Client::send(const Request& request, const std::string& path, std::string_view action) {
  Headers headers = request.headers;
  if (std::string sum = request.method == "PUT" ? md5_base64(request.body) : ""; !sum.empty())
    headers["content-md5"] = std::move(sum);
  if (options_.requester_pays) headers["x-amz-request-payer"] = "requester";
  bool has_renewed = false;
  for (int attempt = 1;; ++attempt) {
    const Endpoint place = endpoint();
    const Credentials credentials = credentials_.get();
    const Call call{request.method, place.origin, place.path + request.key, request.query, headers, request.body};
    HttpRequest sent = signed_request(call, credentials, place.region, "s3", std::time(nullptr));
    sent.into = request.into;
    sent.patience = request.patience;
    HttpResponse response = http_.exchange(sent);
    response.may_be_repeated = response.may_be_repeated || attempt > 1;

    const std::string code = code_of(request, response);
    if (response.is_success() && code.empty() && (!request.is_whole || request.is_whole(response))) return response;
    const Failure failure{call, response, code, place, credentials};
    if (failure.is_wrong_region() && adopt_region(failure.named_region(), place)) continue;
    if (failure.may_have_expired() && !std::exchange(has_renewed, true)) {
      credentials_.forget(credentials);
      continue;
    }
    const auto is_met = [&](std::string_view one) {
      return one == code || (code != "NoSuchBucket" && one == std::to_string(response.status));
    };
    if (std::ranges::any_of(request.expected, is_met)) {
      if (response.is_success()) response.status = 400;
      return response;
    }
    if (!failure.may_pass() || attempt >= most_attempts()) {
      std::string problem = fmt::format("cannot {}: {}{}", action, failure.explanation(),
                                        failure.may_pass() ? fmt::format(", in {}", counted(attempt, "attempt")) : "");
      if (failure.is_denial()) throw AccessDenied(path, std::move(problem));
      throw Error(code == "NoSuchBucket" ? ErrorKind::input : ErrorKind::system, path, std::move(problem));
    }
    back_off(attempt);
  }
}

}  // namespace reshard::bucket
