/// New objects, which never take the place of another: in parts, or in one request.
#pragma once

#include "bucket/service.hpp"

namespace reshard::bucket {

/// It points to the service, and to the storage that it is part of.
[[nodiscard]] std::unique_ptr<Uploads> make_uploads(Service& service, Storage& storage);

}  // namespace reshard::bucket
