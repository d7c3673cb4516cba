#include "bucket/xml.hpp"

#include <cstring>
#include <sstream>

#include <pugixml.hpp>

#include "base/text.hpp"
#include "bucket/http.hpp"

namespace reshard::bucket {
namespace {

/// A long completion is kept alive with white space before the document.
pugi::xml_node load(pugi::xml_document& document, std::string_view xml) {
  xml = trimmed(xml);
  return document.load_buffer(xml.data(), xml.size()) ? document.document_element() : pugi::xml_node();
}

std::string key_in(const pugi::xml_node& root, const char* text) {
  return std::strcmp(root.child_value("EncodingType"), "url") == 0 ? form_decode(text) : text;
}

}  // namespace

std::string text_in(std::string_view xml, const char* element) {
  pugi::xml_document document;
  const auto is_it = [&](const pugi::xml_node& node) { return std::strcmp(node.name(), element) == 0; };
  return load(document, xml).find_node(is_it).child_value();
}

std::string root_in(std::string_view xml) {
  pugi::xml_document document;
  return load(document, xml).name();
}

ObjectPage parse_object_page(std::string_view xml) {
  pugi::xml_document document;
  const pugi::xml_node root = load(document, xml);
  ObjectPage page;
  for (const pugi::xml_node& object : root.children("Contents")) {
    const std::optional<int64_t> size = parse_count(object.child_value("Size"));
    if (!size) throw input_error("the listing gives no size for an object");
    page.entries.push_back({key_in(root, object.child_value("Key")), *size, false, object.child_value("ETag"),
                            parse_time(object.child_value("LastModified")).value_or(0)});
  }
  for (const pugi::xml_node& folder : root.children("CommonPrefixes"))
    page.entries.push_back({key_in(root, folder.child_value("Prefix")), 0, true});
  if (root.child("IsTruncated").text().as_bool()) {
    page.next = root.child_value("NextContinuationToken");
    if (page.next.empty()) throw input_error("the listing breaks off, and does not say where it goes on");
  }
  return page;
}

UploadPage parse_upload_page(std::string_view xml) {
  pugi::xml_document document;
  const pugi::xml_node root = load(document, xml);
  UploadPage page;
  for (const pugi::xml_node& upload : root.children("Upload"))
    page.uploads.push_back({key_in(root, upload.child_value("Key")), upload.child_value("UploadId"),
                            parse_time(upload.child_value("Initiated"))});
  page.has_more = root.child("IsTruncated").text().as_bool() && !page.uploads.empty();
  return page;
}

PartPage parse_part_page(std::string_view xml) {
  pugi::xml_document document;
  const pugi::xml_node root = load(document, xml);
  PartPage page{.has_more = root.child("IsTruncated").text().as_bool()};
  for (const pugi::xml_node& part : root.children("Part"))
    page.receipts[part.child("PartNumber").text().as_uint()] = part.child_value("ETag");
  return page;
}

std::string completion_of(std::span<const std::string> receipts) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  for (size_t i = 0; i < receipts.size(); ++i) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = i + 1;
    part.append_child("ETag").text() = receipts[i].c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

std::optional<std::time_t> parse_time(const std::string& text) {
  std::tm parts{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  std::tm zone{};
  ::strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return ::timegm(&parts) - zone.tm_gmtoff;
}

}  // namespace reshard::bucket
