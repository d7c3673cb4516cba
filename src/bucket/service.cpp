#include "bucket/service.hpp"

#include "base/process.hpp"
#include "bucket/xml.hpp"
#include "storage/path.hpp"

namespace reshard::bucket {

Client& Service::client(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return clients_.try_emplace(root_of(path), root_of(path), options_).first->second;
}

HttpResponse Service::send(const std::string& path, std::string_view action, Request request) {
  request.key = key_of(path);
  return client(path).send(request, path, action);
}

Headers Service::headers_for_new_object(const std::string& mark) const {
  Headers headers{{"content-type", "application/octet-stream"},
                  {mark_header, mark},
                  {"x-amz-acl", environment("S3_CANNED_ACL")},
                  {"x-amz-server-side-encryption", options_.encryption},
                  {"x-amz-server-side-encryption-aws-kms-key-id", options_.encryption_key},
                  {"x-amz-storage-class", mark.empty() ? "" : options_.storage_class}};
  std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
  return headers;
}

std::string key_of(const std::string& path) { return path_under(root_of(path), path).value_or(""); }

std::function<bool(const HttpResponse&)> has_root(const char* name) {
  return [name](const HttpResponse& response) { return root_in(response.body) == name; };
}

}  // namespace reshard::bucket
