/// A folder is a prefix that some key has. So folders need no making, and vanish with their last object.
#include <algorithm>
#include <atomic>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "bucket/listing.hpp"
#include "bucket/object_reader.hpp"
#include "bucket/xml.hpp"
#include "storage/lease.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

using namespace bucket;
using Path = const std::string&;

constexpr const char* mark_header = "x-amz-meta-reshard-run";

std::string key_of(Path path) { return path_under(root_of(path), path).value_or(""); }
std::string prefix_of(Path folder) { return key_of(folder).empty() ? "" : key_of(folder) + "/"; }

auto has_root(const char* name) {
  return [name](const HttpResponse& response) { return root_in(response.body) == name; };
}

Request listing_request(std::map<std::string, std::string> query) {
  query.insert({{"list-type", "2"}, {"encoding-type", "url"}});
  return {.query = std::move(query), .is_whole = has_root("ListBucketResult")};
}

Headers headers_for_new_object() {
  Headers headers{{"content-type", "application/octet-stream"}};
  if (std::string acl = environment("S3_CANNED_ACL"); !acl.empty()) headers["x-amz-acl"] = std::move(acl);
  return headers;
}

class BucketStorage final : public Storage, Uploads {
 public:
  explicit BucketStorage(BucketOptions options) : options_(std::move(options)) {}

  /// By listing, since the answer to a HEAD request cannot tell why it was refused.
  std::optional<FolderEntry> look_up(Path path) override {
    const std::string key = key_of(path);
    if (const auto listing = listing_for(path)) return listing->look_up(key);
    std::vector<FolderEntry> found = objects(path, {{"prefix", key}, {"max-keys", "1"}}, 1);
    if (!key.empty() && found.empty()) return std::nullopt;
    if (!key.empty() && found.front().name == key) {
      found.front().name = base_name(path);
      return found.front();
    }
    const bool is_folder = key.empty() || found.front().name.starts_with(key + "/") ||
                           !objects(path, {{"prefix", key + "/"}, {"max-keys", "1"}}, 1).empty();
    return is_folder ? std::optional(FolderEntry{base_name(path), 0, true}) : std::nullopt;
  }

  std::vector<FolderEntry> list_all(Path folder) override {
    const std::string prefix = prefix_of(folder);
    const auto listing = listing_for(folder);
    std::vector<FolderEntry> entries =
        listing ? listing->children(prefix) : objects(folder, {{"prefix", prefix}, {"delimiter", "/"}});
    for (FolderEntry& entry : entries)
      entry.name = entry.name.starts_with(prefix) ? without_trailing_slashes(entry.name.substr(prefix.size())) : "";
    // A key may be anything, such as `a/../b`, or the empty object by which a console shows a folder.
    std::erase_if(entries, [](const FolderEntry& entry) { return !stays_inside(entry.name); });
    return entries;
  }

  /// Only if one page holds it all.
  std::shared_ptr<const void> list_once(Path path) override {
    const std::string start = without_trailing_slashes(path);
    if (auto known = listing_for(start); known || key_of(start).empty()) return known;
    Request request = listing_request({{"prefix", key_of(start)}});
    request.expected = {"AccessDenied", "InvalidArgument"};
    const HttpResponse response = client(path).send(request, path, "list");
    if (!response.is_success()) return nullptr;
    ObjectPage page = blame(path, [&] { return parse_object_page(response.body); });
    if (!page.next.empty()) return nullptr;
    const auto listing = std::make_shared<const Listing>(start, std::move(page.entries));
    const std::lock_guard lock(mutex_);
    std::erase_if(listings_, std::mem_fn(&std::weak_ptr<const Listing>::expired));
    listings_.push_back(listing);
    return listing;
  }

  void refresh(Path /*path*/) override {}
  std::string resolve(Path path) override { return path; }
  std::optional<std::string> link_target(Path /*path*/) override { return std::nullopt; }
  [[nodiscard]] StorageTraits traits(Path /*path*/) const override {
    return {.can_rename = false, .can_amend = false, .has_links = false, .is_far = true, .pins_reads = true};
  }
  bool is_slow_to_answer(Path /*path*/) override { return true; }
  std::string identity(Path path) override { return path; }

  std::unique_ptr<FileReader> open_to_read(Path path, const std::string& version) override {
    // A pointer that has moved since the listing would name files that the listing lacks.
    const auto listing = version.empty() ? listing_for(path) : nullptr;
    return open_object(client(path), kept_, path, key_of(path),
                       listing ? listing->look_up(key_of(path)).value_or(FolderEntry()).version : version);
  }

  void put(Path path, std::string_view bytes, Durability /*durability*/) override {
    kept_.keep(
        path, send(path, "write", {.method = "PUT", .headers = headers_for_new_object(), .body = bytes}).header("etag"),
        bytes);
  }

  std::unique_ptr<Lock> try_lock(Path folder) override { return try_lease(*this, folder); }
  void make_folder(Path /*path*/) override {}
  void remove_folder_if_empty(Path /*path*/) override {}

  void remove(Path path) override {
    ensure(!key_of(path).empty(), "never to remove a whole bucket");
    const std::vector<FolderEntry> inside = objects(path, {{"prefix", prefix_of(path)}});
    constexpr int at_a_time = 16;
    parallel_for(inside.size(), at_a_time,
                 [&](size_t i, int /*thread*/) { remove_file(join_path(root_of(path), inside[i].name)); });
    if (inside.empty()) remove_file(path);
  }

  void remove_file(Path path) override { send(path, "remove", {.method = "DELETE", .expected = {"404"}}); }

  Uploads& uploads() override { return *this; }

 private:
  std::string begin_upload(Path path, const std::string& mark) override {
    Request request{.method = "POST", .query = {{"uploads", ""}}, .headers = headers_for_new_object()};
    request.headers[mark_header] = mark;
    request.is_whole = [](const HttpResponse& response) { return !text_in(response.body, "UploadId").empty(); };
    // An attempt whose answer was lost has begun one too, which would be billed for ever. Some services spell an id
    // anew in each answer, so the one that we hold cannot be found among them. All are therefore given up.
    for (int round = 1;; ++round) {
      const std::time_t start = std::time(nullptr);
      const HttpResponse response = send(path, "begin an upload", request);
      std::vector<ListedUpload> recent;
      if (response.may_be_repeated && round < most_attempts()) attempt([&] { recent = listed_uploads(path); });
      const std::time_t since = time_of(response).value_or(start) - (std::time(nullptr) - start) - 1;
      std::erase_if(recent, [&](const ListedUpload& upload) { return upload.begun < since; });
      if (recent.size() <= 1) return text_in(response.body, "UploadId");
      for (const ListedUpload& upload : recent) abort_upload({path, upload.id});
    }
  }

  std::string put_part(const Upload& upload, int64_t part, std::string_view bytes) override {
    const auto has_receipt = [](const HttpResponse& response) { return !response.header("etag").empty(); };
    return send(upload.path, "upload a part",
                {.method = "PUT",
                 .query = {{"partNumber", std::to_string(part + 1)}, {"uploadId", upload.id}},
                 .body = bytes,
                 .is_whole = has_receipt})
        .header("etag");
  }

  bool complete_upload(const Upload& upload, std::span<const std::string> receipts) override {
    const std::string body = completion_of(receipts);
    return send_if_absent(upload.path, "complete the upload",
                          {.method = "POST",
                           .query = {{"uploadId", upload.id}},
                           .headers = {{"content-type", "application/xml"}},
                           .body = body,
                           .is_whole = has_root("CompleteMultipartUploadResult"),
                           .expected = {"NoSuchUpload", "404"}});
  }

  bool put_new(Path path, std::string_view bytes, const std::string& mark) override {
    Request request{.method = "PUT", .headers = headers_for_new_object(), .body = bytes};
    if (!mark.empty()) request.headers[mark_header] = mark;
    return send_if_absent(path, "write", request);
  }

  void abort_upload(const Upload& upload) override {
    send(upload.path, "abort the upload",
         {.method = "DELETE", .query = {{"uploadId", upload.id}}, .expected = {"404"}});
  }

  std::vector<std::string> uploads_to(Path path) override {
    std::vector<std::string> ids;
    for (ListedUpload& upload : listed_uploads(path)) ids.push_back(std::move(upload.id));
    return ids;
  }

  std::vector<ListedUpload> listed_uploads(Path path) {
    std::vector<ListedUpload> found;
    Request request{.query = {{"uploads", ""}, {"prefix", key_of(path)}, {"encoding-type", "url"}},
                    .is_whole = has_root("ListMultipartUploadsResult")};
    for (bool has_more = true; has_more;) {
      const UploadPage page = parse_upload_page(client(path).send(request, path, "list its uploads").body);
      for (const ListedUpload& upload : page.uploads) {
        if (upload.key == key_of(path)) found.push_back(upload);
        request.query["key-marker"] = upload.key;
        request.query["upload-id-marker"] = upload.id;
      }
      has_more = page.has_more && page.uploads.back().key == key_of(path);  // Longer keys come after it.
    }
    return found;
  }

  std::string mark_of(Path path) override {
    return send(path, "look up", {.method = "HEAD", .expected = {"404"}}).header(mark_header);
  }

  std::shared_ptr<const Listing> listing_for(Path path) {
    const std::lock_guard lock(mutex_);
    for (const auto& known : listings_) {
      if (auto listing = known.lock(); listing && listing->covers(path)) return listing;
    }
    return nullptr;
  }

  /// Stops once it has `enough`.
  std::vector<FolderEntry> objects(Path path, std::map<std::string, std::string> query, size_t enough = SIZE_MAX) {
    Request request = listing_request(std::move(query));
    std::vector<FolderEntry> entries;
    for (;;) {
      ObjectPage page = blame(path, [&] { return parse_object_page(client(path).send(request, path, "list").body); });
      std::ranges::move(page.entries, std::back_inserter(entries));
      if (page.next.empty() || entries.size() >= enough) return entries;
      if (std::exchange(request.query["continuation-token"], page.next) == page.next)
        throw Error(ErrorKind::system, path, "cannot list: the service gives the same page again and again");
    }
  }

  HttpResponse send(Path path, std::string_view action, Request request) {
    request.key = key_of(path);
    return client(path).send(request, path, action);
  }

  /// Tells whether it succeeded. A service that knows no such condition gets the request again without it.
  bool send_if_absent(Path path, std::string_view action, const Request& plain) {
    if (takes_conditions_) {
      Request request = plain;
      request.headers["if-none-match"] = "*";
      request.expected.insert(request.expected.end(), {"412", "501", "NotImplemented"});
      const HttpResponse response = send(path, action, request);
      if (response.status != 501 && text_in(response.body, "Code") != "NotImplemented") return response.is_success();
      takes_conditions_ = false;
    }
    return send(path, action, plain).is_success();
  }

  Client& client(Path path) {
    const std::lock_guard lock(mutex_);
    return clients_.try_emplace(root_of(path), root_of(path), options_).first->second;
  }

  BucketOptions options_;
  std::atomic<bool> takes_conditions_ = true;
  std::mutex mutex_;
  std::map<std::string, Client> clients_;
  std::vector<std::weak_ptr<const Listing>> listings_;
  KeptObjects kept_;
};

}  // namespace

bool has_buckets() { return true; }

std::unique_ptr<Storage> make_bucket_storage(const BucketOptions& options) {
  return std::make_unique<BucketStorage>(options);
}

}  // namespace reshard
