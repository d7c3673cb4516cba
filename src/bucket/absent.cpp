/// Takes the place of this layer in a build without buckets.
#include "bucket/bucket.hpp"

namespace reshard {

bool has_buckets() { return false; }

std::unique_ptr<Storage> make_bucket_storage(const BucketOptions& /*options*/) { return nullptr; }

}  // namespace reshard
