#include "bucket/endpoint.hpp"

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard::bucket {
namespace {

/// It becomes part of a host name.
std::string checked(const std::string& word, std::string_view what) {
  if (!matches_glob("+([-A-Za-z0-9._])", word)) throw usage_error("expected the name of a {}, found '{}'", what, word);
  return word;
}

std::string oci_region() {
  if (std::string region = environment("OCI_REGION"); !region.empty()) return region;
  for (const auto& [section, settings] : read_ini(first_of({environment("OCI_CONFIG_FILE"), "~/.oci/config"}))) {
    if (section == "DEFAULT") return setting_in(settings, "region");
  }
  return "";
}

/// A certificate covers one more label at most, so a bucket with a dot in its name then stays in the path.
bool fits_in_host(const std::string& bucket, const std::string& origin) {
  const bool is_address = matches_glob("*://@(+([0-9.])|\\[*])?(:+([0-9]))", origin);
  const bool has_bad_dots = contains(bucket, ".") && (origin.starts_with("https") || contains(bucket, ".."));
  return !is_address && !has_bad_dots && matches_glob("[a-z0-9]+([-.a-z0-9])[a-z0-9]", bucket) && bucket.size() < 64;
}

void use_url(Endpoint& endpoint, const std::string& url, const std::string& bucket, bool is_virtual) {
  // It is not quoted, since one with a password in it would be.
  if (!matches_glob("http?(s)://+([!/@?# ])?(/*)", url))
    throw usage_error("expected an endpoint such as https://host:9000, with no user name or password");
  endpoint.origin = root_of(url);
  endpoint.path = without_trailing_slashes(url).substr(endpoint.origin.size()) + "/";
  if (is_virtual && fits_in_host(bucket, endpoint.origin)) {
    endpoint.origin.insert(endpoint.origin.find("://") + 3, bucket + ".");
  } else {
    endpoint.path += bucket + "/";
  }
}

std::string url_at_amazon(const std::string& region, const Profile& profile) {
  const bool has_both_stacks = profile.is_on("", "s3.use_dualstack_endpoint") ||
                               profile.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
  const char* stacks = has_both_stacks ? ".dualstack" : "";
  if (profile.is_on("", "s3.use_accelerate_endpoint"))
    return fmt::format("https://s3-accelerate{}.amazonaws.com", stacks);
  return fmt::format("https://s3{}{}.{}.amazonaws.com{}",
                     profile.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint") ? "-fips" : "", stacks, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

}  // namespace

Endpoint endpoint_of(const std::string& root, const BucketOptions& options, const Profile& profile,
                     const std::string& region) {
  if (matches_glob("*://*:*", root))  // It is not quoted, since it may hold a secret.
    throw usage_error(
        "expected a URL such as s3://BUCKET/, with no keys or port in it; --endpoint-url names the service");
  const std::string scheme = root.substr(0, root.find("://"));
  const std::vector<std::string> names = split(root.substr(scheme.size() + 3), '@');
  if (scheme != "s3" && scheme != "gs" && scheme != "oci")
    throw Error(ErrorKind::usage, root, "expected a path, or a URL that starts with s3://, gs:// or oci://");
  const std::string bucket = checked(names.front(), "bucket");
  const std::string aws_region = profile.region();
  const bool is_configurable = profile.allows_endpoints();
  const std::string own_url =
      first_of({options.endpoint, options.profile.empty() || !is_configurable ? "" : profile.endpoint_of("s3")});
  const bool has_own_profile = scheme == "s3" || !options.profile.empty();
  const std::string style =
      first_of({options.addressing_style, has_own_profile ? profile["s3.addressing_style"] : "", "auto"});
  if (!matches_glob("@(auto|path|virtual)", style))
    throw usage_error("expected auto, path or virtual as the addressing_style of the profile '{}', found '{}'",
                      profile.name(), style);
  Endpoint endpoint{.region = first_of({region, options.region})};

  if (scheme == "gs") {
    endpoint.region = first_of({endpoint.region, "auto"});
    use_url(endpoint, first_of({own_url, "https://storage.googleapis.com"}), bucket, style == "virtual");
  } else if (scheme == "oci") {
    endpoint.region = first_of({endpoint.region, oci_region(), aws_region});
    const std::string space = first_of({names.size() > 1 ? names[1] : "", environment("OCI_NAMESPACE")});
    if (endpoint.region.empty() || (own_url.empty() && space.empty()))
      throw Error(ErrorKind::usage, root,
                  "needs a namespace and a region: write oci://BUCKET@NAMESPACE/, and give --region");
    use_url(endpoint,
            !own_url.empty() ? own_url
                             : fmt::format("https://{}.compat.objectstorage.{}.oraclecloud.com",
                                           checked(space, "namespace"), checked(endpoint.region, "region")),
            bucket, style == "virtual");
  } else {
    endpoint.is_region_guessed = endpoint.region.empty();
    endpoint.region = checked(first_of({endpoint.region, aws_region, "us-east-1"}), "region");
    std::string url = own_url;
    if (url.empty() && is_configurable)
      url = first_of(
          {environment("AWS_ENDPOINT_URL_S3"), environment("S3_ENDPOINT_URL"), environment("AWS_ENDPOINT_URL")});
    if (url.empty() && is_configurable) url = profile.endpoint_of("s3");
    if (url.empty() && bucket.ends_with("--x-s3"))
      throw Error(ErrorKind::usage, root,
                  "is a directory bucket of S3 Express, which is not supported; use a general purpose bucket");
    use_url(endpoint, first_of({url, url_at_amazon(endpoint.region, profile)}), bucket,
            style == "virtual" || (style == "auto" && url.empty()));
  }
  return endpoint;
}

}  // namespace reshard::bucket
