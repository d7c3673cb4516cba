/// Finds credentials where the AWS tools do, and in their order. No message from here holds a secret, or text that
/// might.
#pragma once

#include <functional>
#include <mutex>

#include "bucket/bucket.hpp"
#include "bucket/signature.hpp"

namespace reshard::bucket {

class CredentialSource {
 public:
  /// `scheme` is "s3", "gs" or "oci".
  CredentialSource(BucketOptions options, std::string scheme, Http& http)
      : options_(std::move(options)), scheme_(std::move(scheme)), http_(http) {}

  /// From any thread. Those that expire are fetched again in good time.
  [[nodiscard]] Credentials get();
  /// The service says that these have expired.
  void forget(const Credentials& stale);

 private:
  [[nodiscard]] Credentials find() const;

  BucketOptions options_;
  std::string scheme_;
  Http& http_;
  std::mutex mutex_;
  std::optional<Credentials> known_;
  std::optional<std::time_t> refresh_at_;
};

}  // namespace reshard::bucket
