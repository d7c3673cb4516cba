#include "bucket/failures.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "bucket/xml.hpp"

namespace reshard::bucket {
namespace {

bool is_any(const std::string& code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool says_expired(const std::string& code) {
  return is_any(code, {"ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId"});
}

/// The action that a policy has to allow.
std::string_view right_for(const Call& call) {
  const bool is_of_upload = call.query.contains("uploadId");
  if (call.method == "PUT" || call.method == "POST") return "s3:PutObject";
  if (call.method == "DELETE") return is_of_upload ? "s3:AbortMultipartUpload" : "s3:DeleteObject";
  if (is_of_upload) return "s3:ListMultipartUploadParts";
  if (call.query.contains("uploads")) return "s3:ListBucketMultipartUploads";
  return call.query.contains("list-type") ? "s3:ListBucket" : "s3:GetObject";
}

std::string remedy_for_denial(const Call& call, const Credentials& credentials) {
  if (credentials.is_bearer())
    return fmt::format("the token's account needs a role that grants the equivalent of {}", right_for(call));
  if (credentials.key_id.empty()) return fmt::format("the bucket needs credentials for {}", right_for(call));
  const bool begins_object = right_for(call) == "s3:PutObject" && !call.query.contains("uploadId");
  std::string remedy = fmt::format("the policies of the key and the bucket must allow {}", right_for(call));
  if (begins_object && !call.headers.contains("x-amz-server-side-encryption")) return remedy + ", and may demand --sse";
  if (call.method == "GET" && !call.headers.contains("x-amz-request-payer"))
    return remedy + ", and the bucket may need --requester-pays";
  return remedy;
}

}  // namespace

std::string Failure::named_region() const {
  return first_of({response.header("x-amz-bucket-region"), text_in(response.body, "Region")});
}

/// An answer to HEAD has no body, and so no code.
bool Failure::is_wrong_region() const {
  const bool names_another = !named_region().empty() && named_region() != endpoint.region;
  return response.status == 301 || response.status == 307 ||
         (call.method == "HEAD" && response.status == 400 && names_another) ||
         is_any(code, {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion"});
}

bool Failure::may_have_expired() const {
  const bool is_mute = call.method == "HEAD" && (response.status == 400 || response.status == 403);
  return says_expired(code) ||
         (!credentials.token.empty() && (is_mute || response.status == 401 || code == "InvalidAccessKeyId"));
}

bool Failure::is_denial() const {
  return response.status == 403 && is_any(code, {"", "AccessDenied", "Forbidden", "AllAccessDisabled"});
}

bool Failure::may_pass() const {
  return response.is_transient() || response.is_success() ||
         is_any(code,
                {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "BadDigest",
                 "IncompleteBody", "OperationAborted", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch"});
}

std::string Failure::explanation() const {
  const std::string label = matches_glob("+([A-Za-z0-9.])", code) ? code : fmt::format("HTTP {}", response.status);
  if (response.is_untrusted)
    return fmt::format("the certificate of {} is not trusted; name its authority with --ca-bundle", endpoint.origin);
  if (response.status == 0) return fmt::format("no answer from {} ({})", endpoint.origin, response.failure);
  if (is_wrong_region()) {
    return fmt::format("the bucket is in the region {}, not {}; give --region",
                       first_of({named_region(), "of another endpoint"}), endpoint.region);
  }
  if (code == "RequestTimeTooSkewed")
    return fmt::format("this machine's clock is too far from the service's, which says {}; set the clock",
                       response.header("date"));
  if (code == "NoSuchBucket") return fmt::format("there is no such bucket at {}", endpoint.origin);
  if (is_any(code, {"PathStyleRequestNotAllowed", "SecondLevelDomainForbidden"}))
    return fmt::format("{} wants the bucket in its host name ({}); give --addressing-style virtual", endpoint.origin,
                       label);
  if (code == "InvalidObjectState")
    return "the object is archived (InvalidObjectState); restore it, as with 'aws s3api restore-object', and run again";
  if (code == "NotImplemented" && call.headers.contains("x-amz-server-side-encryption"))
    return fmt::format("{} does not offer this encryption (NotImplemented); give another --sse, or none",
                       endpoint.origin);
  if (code == "InvalidStorageClass") return "the service has no such storage class; give another --storage-class";
  if (says_expired(code) || (credentials.is_bearer() && response.status == 401))
    return fmt::format("the session token is no longer valid ({}); get new credentials", label);
  if (is_any(code, {"InvalidAccessKeyId", "SignatureDoesNotMatch"}))
    return fmt::format("{} does not accept the credentials ({}); check the key, its secret and the endpoint",
                       endpoint.origin, label);
  if (response.status == 401 || response.status == 403)
    return fmt::format("access is denied ({}); {}", label, remedy_for_denial(call, credentials));
  if (response.is_success() && code.empty()) return fmt::format("{} gave an incomplete answer", endpoint.origin);
  return fmt::format("{} answered {}", endpoint.origin, label);
}

}  // namespace reshard::bucket
