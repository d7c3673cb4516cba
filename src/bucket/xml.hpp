/// The answers of S3 and STS. The only place with XML.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/storage.hpp"

namespace reshard::bucket {

/// The text of the first element of that name at any depth; empty if there is none, or the XML is malformed.
[[nodiscard]] std::string text_in(std::string_view xml, const char* element);
/// The name of the outermost element; empty if the XML is malformed or cut short.
[[nodiscard]] std::string root_in(std::string_view xml);

struct ObjectPage {
  std::vector<FolderEntry> entries;  ///< Under their whole keys. Those of folders end in a slash.
  std::string next;                  ///< Empty on the last page.
};
[[nodiscard]] ObjectPage parse_object_page(std::string_view xml);

struct ListedUpload {
  std::string key;
  std::string id;
  std::optional<std::time_t> begun;  ///< Not every service tells.
};
struct UploadPage {
  std::vector<ListedUpload> uploads;
  bool has_more = false;
};
[[nodiscard]] UploadPage parse_upload_page(std::string_view xml);

struct PartPage {
  std::map<size_t, std::string> receipts;  ///< By the numbers of their parts, from 1.
  bool has_more = false;
};
[[nodiscard]] PartPage parse_part_page(std::string_view xml);

[[nodiscard]] std::string completion_of(std::span<const std::string> receipts);

/// "2031-05-04T12:00:00Z", maybe with a fraction and an offset.
[[nodiscard]] std::optional<std::time_t> parse_time(const std::string& text);

}  // namespace reshard::bucket
