/// Where the requests for a bucket go.
#pragma once

#include "bucket/bucket.hpp"
#include "bucket/profile.hpp"

namespace reshard::bucket {

struct Endpoint {
  std::string origin;  ///< "https://host:port"
  std::string path;    ///< What comes before the key, with a slash at each end.
  std::string region;
  bool is_region_guessed = false;  ///< Only --region is an order, so the service may correct it.
};

/// `root` is "s3://bucket", "gs://bucket" or "oci://bucket@namespace". A `region` goes before any other.
[[nodiscard]] Endpoint endpoint_of(const std::string& root, const BucketOptions& options, const Profile& profile,
                                   const std::string& region = "");

}  // namespace reshard::bucket
