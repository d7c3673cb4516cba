/// Ranged reads of one version of an object.
#pragma once

#include "bucket/client.hpp"
#include "bucket/kept_objects.hpp"

namespace reshard::bucket {

/// Without a `version`, it keeps to the one that its first read finds.
[[nodiscard]] std::unique_ptr<FileReader> open_object(Client& client, KeptObjects& kept, std::string path,
                                                      std::string key, std::string version);

}  // namespace reshard::bucket
