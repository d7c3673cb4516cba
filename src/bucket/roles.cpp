#include "bucket/roles.hpp"

#include <algorithm>
#include <array>

#include "base/process.hpp"
#include "base/text.hpp"
#include "bucket/xml.hpp"
#include "codec/json.hpp"
#include "storage/path.hpp"

namespace reshard::bucket {
namespace {

Error refusal(std::string_view what, const HttpResponse& response) {
  const std::string why = response.status == 0
                              ? response.failure
                              : first_of({text_in(response.body, "Code"), fmt::format("HTTP {}", response.status)});
  return {ErrorKind::system, "", fmt::format("{} gave no credentials ({})", what, why)};
}

/// The authorisation token would otherwise cross the network in the clear.
bool is_safe_for_container(const std::string& url) {
  constexpr std::array hosts{"127.+([0-9.])", "localhost", "\\[::1]", "169.254.170.@(2|23)", "\\[fd00:ec2::23]"};
  return url.starts_with("https://") || std::ranges::any_of(hosts, [&](const char* host) {
           return matches_glob(fmt::format("http://{}?(:+([0-9]))", host), root_of(url));
         });
}

}  // namespace

Credentials credentials_in_json(std::string_view json, std::string_view what) {
  try {
    const Value root = parse_json(json);
    const auto text = [&](const char* key) { return root.get(key).is_none() ? "" : root.at(key).as_text(); };
    return {root.at("AccessKeyId").as_text(), root.at("SecretAccessKey").as_text(),
            first_of({text("SessionToken"), text("Token")}), parse_time(text("Expiration"))};
  } catch (const Error&) {  // Its message would quote the text.
    throw Error(ErrorKind::system, "", fmt::format("expected JSON with AccessKeyId and SecretAccessKey from {}", what));
  }
}

Roles::Roles(Http& http, const Profile& profile, const std::string& region)
    : http_(http), profile_(profile), region_(first_of({region, profile.region(), "us-east-1"})) {}

std::string Roles::url_of_sts() const {
  std::string url;
  if (profile_.allows_endpoints())
    url = first_of({environment("AWS_ENDPOINT_URL_STS"), environment("AWS_ENDPOINT_URL")});
  if (profile_.allows_endpoints() && url.empty()) url = profile_.endpoint_of("sts");
  return first_of(
      {url, fmt::format("https://sts.{}.amazonaws.com{}", region_, region_.starts_with("cn-") ? ".cn" : "")});
}

HttpResponse Roles::ask(const HttpRequest& request, int attempts) const {
  for (int attempt = 1;; back_off(attempt++)) {
    HttpResponse response = http_.exchange(request);
    const bool is_throttled = response.status == 400 && text_in(response.body, "Code") == "Throttling";
    if ((!response.is_transient() && !is_throttled) || attempt >= attempts) return response;
  }
}

Credentials Roles::ask_sts(const Role& role, const std::string& action, const Credentials& source) const {
  std::string form = fmt::format("Version=2011-06-15&RoleArn={}&RoleSessionName={}&Action={}", uri_encode(role.arn),
                                 uri_encode(first_of({role.session_name, "reshard"})), action);
  if (!role.external_id.empty()) form += "&ExternalId=" + uri_encode(role.external_id);
  if (!role.duration_seconds.empty()) form += "&DurationSeconds=" + uri_encode(role.duration_seconds);
  const Call call{.method = "POST",
                  .origin = root_of(url_of_sts()),
                  .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                  .body = form};
  const HttpResponse response = ask(signed_request(call, source, region_, "sts", std::time(nullptr)), most_attempts());
  Credentials given{text_in(response.body, "AccessKeyId"), text_in(response.body, "SecretAccessKey"),
                    text_in(response.body, "SessionToken"), parse_time(text_in(response.body, "Expiration"))};
  if (!response.is_success() || given.secret.empty())
    throw refusal(fmt::format("assuming the role '{}'", role.arn), response);
  return given;
}

Credentials Roles::assume(const Role& role, const Credentials& source) const {
  return ask_sts(role, "AssumeRole", source);
}

Credentials Roles::assume_with_token(const Role& role, const std::string& token_file) const {
  const std::string token(trimmed(text_of_file(token_file)));
  if (token.empty()) throw Error(ErrorKind::system, token_file, "expected a web identity token, found none");
  return ask_sts(role, "AssumeRoleWithWebIdentity&WebIdentityToken=" + uri_encode(token), {});
}

std::optional<Credentials> Roles::of_container() const {
  const std::string relative = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  HttpRequest request{
      .url = relative.empty() ? environment("AWS_CONTAINER_CREDENTIALS_FULL_URI") : "http://169.254.170.2" + relative,
      .is_link_local = true};
  if (request.url.empty()) return std::nullopt;
  if (!is_safe_for_container(request.url))
    throw usage_error(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI must use https, or name this machine or its container service");
  const std::string file = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token(
      trimmed(file.empty() ? environment("AWS_CONTAINER_AUTHORIZATION_TOKEN") : text_of_file(file)));
  if (!token.empty()) request.headers["authorization"] = token;
  const HttpResponse response = ask(request, most_attempts());
  if (!response.is_success()) throw refusal("the container's metadata service", response);
  return credentials_in_json(response.body, "the container's metadata service");
}

std::optional<Credentials> Roles::of_instance() const {
  if (matches_glob("[Tt][Rr][Uu][Ee]", environment("AWS_EC2_METADATA_DISABLED"))) return std::nullopt;
  const std::string service =
      without_trailing_slashes(first_of({environment("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
                                         profile_["ec2_metadata_service_endpoint"], "http://169.254.169.254"}));
  const HttpResponse session = ask({.method = "PUT",
                                    .url = service + "/latest/api/token",
                                    .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "300"}},
                                    .is_link_local = true},
                                   2);
  if (!session.is_success() && profile_.is_on("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled"))
    return std::nullopt;
  HttpRequest request{.url = service + "/latest/meta-data/iam/security-credentials/", .is_link_local = true};
  // The session's answer does not reach a container if the instance limits it to one hop. The older way needs none.
  if (session.is_success()) request.headers["x-aws-ec2-metadata-token"] = trimmed(session.body);
  HttpResponse response = ask(request, session.is_success() ? most_attempts() : 1);
  if (response.status == 404 || (!session.is_success() && !response.is_success())) return std::nullopt;
  request.url += uri_encode(trimmed(response.body), "@+=,");
  if (response.is_success()) response = ask(request, most_attempts());
  if (!response.is_success()) throw refusal("the instance's metadata service", response);
  return credentials_in_json(response.body, "the instance's metadata service");
}

}  // namespace reshard::bucket
