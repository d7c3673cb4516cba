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
  auto sections = parse_ini(text_of_file(first_of({environment("OCI_CONFIG_FILE"), "~/.oci/config"})));
  return first_of({environment("OCI_REGION"), sections["DEFAULT"]["region"]});
}

void use_url(Endpoint& endpoint, const std::string& url, const std::string& bucket) {
  // It is not quoted, since one with a password in it would be.
  if (!matches_glob("http?(s)://+([!/@?# ])?(/*)", url))
    throw usage_error("expected an endpoint such as https://host:9000, with no user name or password");
  endpoint.origin = root_of(url);
  endpoint.path = without_trailing_slashes(url).substr(endpoint.origin.size()) + "/" + bucket + "/";
}

}  // namespace

Endpoint endpoint_of(const std::string& root, const BucketOptions& options, const Profile& profile,
                     const std::string& region) {
  const std::string scheme = root.substr(0, root.find("://"));
  const std::vector<std::string> names = split(root.substr(scheme.size() + 3), '@');
  if (scheme != "s3" && scheme != "gs" && scheme != "oci")
    throw Error(ErrorKind::usage, root, "expected a path, or a URL that starts with s3://, gs:// or oci://");
  const std::string bucket = checked(names.front(), "bucket");
  const std::string aws_region =
      first_of({environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"), profile["region"]});
  const std::string own_url =
      first_of({options.endpoint,
                options.profile.empty() ? "" : first_of({profile["s3.endpoint_url"], profile["endpoint_url"]})});
  Endpoint endpoint{.region = first_of({region, options.region})};

  if (scheme == "gs") {
    endpoint.region = first_of({endpoint.region, "auto"});
    use_url(endpoint, first_of({own_url, "https://storage.googleapis.com"}), bucket);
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
            bucket);
  } else {
    endpoint.is_region_guessed = endpoint.region.empty() && aws_region.empty();
    endpoint.region = checked(first_of({endpoint.region, aws_region, "us-east-1"}), "region");
    const std::string url =
        first_of({own_url, environment("AWS_ENDPOINT_URL_S3"), environment("S3_ENDPOINT_URL"),
                  environment("AWS_ENDPOINT_URL"), profile["s3.endpoint_url"], profile["endpoint_url"]});
    const std::string host =
        fmt::format("s3.{}.amazonaws.com{}", endpoint.region, endpoint.region.starts_with("cn-") ? ".cn" : "");
    use_url(endpoint, first_of({url, "https://" + host}), bucket);
    // Amazon's certificate covers one more label, so a bucket with a dot in its name stays in the path.
    if (url.empty() && matches_glob("+([-a-z0-9])", bucket)) {
      endpoint.origin = fmt::format("https://{}.{}", bucket, host);
      endpoint.path = "/";
    }
  }
  return endpoint;
}

}  // namespace reshard::bucket
