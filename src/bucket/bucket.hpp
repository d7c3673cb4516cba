/// `s3://`, `gs://` and `oci://` as a `Storage`, all through the S3 protocol.
#pragma once

#include <memory>
#include <string>

#include "base/periodic.hpp"
#include "storage/storage.hpp"

namespace reshard {

/// What is left empty comes from the environment and the AWS files, as it does for the AWS tools.
struct BucketOptions {
  std::string endpoint;
  std::string profile;
  std::string region;
  std::string ca_bundle;
  std::string addressing_style;  ///< "auto", "path" or "virtual".
  std::string token_command;     ///< It prints a bearer token for `gs://`.
  std::string encryption;        ///< Of new objects, as are the next two.
  std::string encryption_key;
  std::string storage_class;
  bool requester_pays = false;
  bool is_anonymous = false;
  Seconds timeout{60};  ///< For a connection on which nothing moves.
};

/// Whether this build has them.
[[nodiscard]] bool has_buckets();

/// It reads no file and sends no request until it is used.
[[nodiscard]] std::unique_ptr<Storage> make_bucket_storage(const BucketOptions& options);

}  // namespace reshard
