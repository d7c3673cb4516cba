#include "bucket/uploads.hpp"

#include <atomic>

#include "bucket/xml.hpp"

namespace reshard::bucket {
namespace {

using Path = const std::string&;

class BucketUploads final : public Uploads {
 public:
  BucketUploads(Service& service, Storage& storage) : service_(service), storage_(storage) {}

  std::string begin_upload(Path path, const std::string& mark) override {
    Request request{.method = "POST", .query = {{"uploads", ""}}, .headers = service_.headers_for_new_object(mark)};
    request.is_whole = [](const HttpResponse& response) { return !text_in(response.body, "UploadId").empty(); };
    // An attempt whose answer was lost has begun one too, which would stay for ever. The one that we hold cannot be
    // told from it, since ids must not be compared. So all that are as new, or failing that as empty, are given up.
    for (int round = 1;; ++round) {
      const std::time_t start = std::time(nullptr);
      const HttpResponse response = service_.send(path, "begin an upload", request);
      const std::time_t now = std::time(nullptr);
      const std::time_t since = time_of(response).value_or(now) - (now - start) - 1;
      std::vector<ListedUpload> recent;
      if (response.may_be_repeated && round < most_attempts()) attempt([&] { recent = listed_uploads(path); });
      std::erase_if(recent, [&](const ListedUpload& upload) {
        return upload.begun ? *upload.begun < since
                            : unless_denied([&] { return receipts_of({path, upload.id}).empty(); }) != true;
      });
      if (recent.size() <= 1) return text_in(response.body, "UploadId");
      for (const ListedUpload& upload : recent) abort_upload({path, upload.id});
    }
  }

  std::string put_part(const Upload& upload, int64_t part, std::string_view bytes) override {
    const auto has_receipt = [](const HttpResponse& response) { return !response.header("etag").empty(); };
    const HttpResponse response =
        service_.send(upload.path, "upload a part",
                      {.method = "PUT",
                       .query = {{"partNumber", std::to_string(part + 1)}, {"uploadId", upload.id}},
                       .body = bytes,
                       .is_whole = has_receipt,
                       .expected = {"NoSuchUpload"}});
    if (!response.is_success()) throw upload_was_aborted(upload.path);
    return response.header("etag");
  }

  /// Where the service encrypts with a key of its own, a late duplicate of a part has the same bytes but a new receipt.
  bool complete_upload(const Upload& upload, std::span<const std::string> receipts) override {
    const auto is_stale = [](const HttpResponse& response) { return text_in(response.body, "Code") == "InvalidPart"; };
    HttpResponse response = complete(upload, receipts);
    if (is_stale(response)) {
      const auto present = unless_denied([&] { return receipts_of(upload); });
      if (present && present->size() == receipts.size()) response = complete(upload, *present);
    }
    if (is_stale(response))
      throw Error(ErrorKind::busy, upload.path,
                  "its upload no longer has the parts that were sent (InvalidPart); run again to start afresh");
    return response.is_success();
  }

  bool put_new(Path path, std::string_view bytes, const std::string& mark) override {
    return send_if_absent(path, "write",
                          {.method = "PUT", .headers = service_.headers_for_new_object(mark), .body = bytes})
        .is_success();
  }

  void abort_upload(const Upload& upload) override {
    service_.send(upload.path, "abort the upload",
                  {.method = "DELETE", .query = {{"uploadId", upload.id}}, .expected = {"404"}});
  }

  bool has_upload(const Upload& upload) override {
    return unless_denied([&] { return list_parts(upload, "0", 1).is_success(); }).value_or(true);
  }

  std::vector<std::string> uploads_to(Path path) override {
    std::vector<std::string> ids;
    for (const ListedUpload& upload :
         unless_denied([&] { return listed_uploads(path); }).value_or(std::vector<ListedUpload>()))
      ids.push_back(upload.id);
    return ids;
  }

  /// Amazon denies a look at an object that is not there, unless the whole bucket may be listed.
  std::string mark_of(Path path) override {
    try {
      const HttpResponse response = service_.send(path, "look up", {.method = "HEAD", .expected = {"404"}});
      return first_of({response.header(mark_header), response.header("x-goog-meta-reshard-run")});
    } catch (const AccessDenied&) {
      if (storage_.look_up(path)) throw;
      return "";
    }
  }

 private:
  /// A service may take minutes over a large object, and not all send anything meanwhile.
  HttpResponse complete(const Upload& upload, std::span<const std::string> receipts) {
    const std::string body = completion_of(receipts);
    return send_if_absent(upload.path, "complete the upload",
                          {.method = "POST",
                           .query = {{"uploadId", upload.id}},
                           .headers = {{"content-type", "application/xml"}},
                           .body = body,
                           .is_whole = has_root("CompleteMultipartUploadResult"),
                           .expected = {"NoSuchUpload", "404", "InvalidPart"},
                           .patience = 10});
  }

  HttpResponse list_parts(const Upload& upload, const std::string& after, int most) {
    return service_.send(
        upload.path, "list its parts",
        {.query = {{"uploadId", upload.id}, {"part-number-marker", after}, {"max-parts", std::to_string(most)}},
         .is_whole = has_root("ListPartsResult"),
         .expected = {"NoSuchUpload", "404"}});
  }

  /// Up to the first part that is missing.
  std::vector<std::string> receipts_of(const Upload& upload) {
    std::vector<std::string> receipts;
    for (;;) {
      const size_t before = receipts.size();
      const PartPage page = parse_part_page(list_parts(upload, std::to_string(before), 1000).body);
      while (page.receipts.contains(receipts.size() + 1)) receipts.push_back(page.receipts.at(receipts.size() + 1));
      if (!page.has_more || receipts.size() == before) return receipts;
    }
  }

  std::vector<ListedUpload> listed_uploads(Path path) {
    std::vector<ListedUpload> found;
    Request request{.query = {{"uploads", ""}, {"prefix", key_of(path)}, {"encoding-type", "url"}},
                    .is_whole = has_root("ListMultipartUploadsResult")};
    for (bool has_more = true; has_more;) {
      const UploadPage page = parse_upload_page(service_.client(path).send(request, path, "list its uploads").body);
      for (const ListedUpload& upload : page.uploads) {
        if (upload.key == key_of(path)) found.push_back(upload);
        request.query["key-marker"] = upload.key;
        request.query["upload-id-marker"] = upload.id;
      }
      has_more = page.has_more && page.uploads.back().key == key_of(path);  // Longer keys come after it.
    }
    return found;
  }

  /// A service that knows no such condition gets the request again without it.
  HttpResponse send_if_absent(Path path, std::string_view action, const Request& plain) {
    if (takes_conditions_) {
      Request request = plain;
      request.headers["if-none-match"] = "*";
      request.expected.insert(request.expected.end(), {"412", "501", "NotImplemented"});
      HttpResponse response = service_.send(path, action, request);
      if (response.status != 501 && text_in(response.body, "Code") != "NotImplemented") return response;
      takes_conditions_ = false;
    }
    return service_.send(path, action, plain);
  }

  Service& service_;
  Storage& storage_;
  std::atomic<bool> takes_conditions_ = true;
};

}  // namespace

std::unique_ptr<Uploads> make_uploads(Service& service, Storage& storage) {
  return std::make_unique<BucketUploads>(service, storage);
}

}  // namespace reshard::bucket
