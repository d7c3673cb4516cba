/// A folder is a prefix that some key has. So folders need no making, and vanish with their last object.
///
/// Where a policy allows no deleting, the objects of a staging folder are emptied instead, and then count as gone.
#include <algorithm>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "bucket/listing.hpp"
#include "bucket/object_reader.hpp"
#include "bucket/uploads.hpp"
#include "bucket/xml.hpp"
#include "storage/lease.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

using namespace bucket;
using Path = const std::string&;

std::string prefix_of(Path folder) { return key_of(folder).empty() ? "" : key_of(folder) + "/"; }

bool lies_in_staging(const std::string& key) { return contains(key, fmt::format("{}/", staging_suffix)); }

bool is_emptied(const FolderEntry& object) {
  return !object.is_folder && object.size == 0 && lies_in_staging(object.name);
}

Request listing_request(std::map<std::string, std::string> query) {
  query.insert({{"list-type", "2"}, {"encoding-type", "url"}});
  return {.query = std::move(query), .is_whole = has_root("ListBucketResult")};
}

class BucketStorage final : public Storage {
 public:
  explicit BucketStorage(BucketOptions options)
      : service_(std::move(options)), uploads_(make_uploads(service_, *this)) {}

  /// By listing if that is allowed, since one request then tells of an object and mostly of a folder too.
  std::optional<FolderEntry> look_up(Path path) override {
    const std::string key = key_of(path);
    if (const auto listing = listing_for(path)) return listing->look_up(key);
    FolderEntry folder{base_name(path), 0, true};
    const auto is_folder = [&] { return !objects(path, {{"prefix", prefix_of(path)}}, 1).empty() || key.empty(); };
    std::optional<ObjectPage> page = key.empty() ? std::nullopt : first_page(path, "1");
    if (page && page->entries.empty() && page->next.empty()) return std::nullopt;
    if (page && !page->entries.empty() && page->entries.front().name == key && !is_emptied(page->entries.front())) {
      page->entries.front().name = base_name(path);
      return page->entries.front();
    }
    if (page || key.empty()) {
      const auto is_inside = [&](const FolderEntry& first) {
        return first.name.starts_with(key + "/") && !is_emptied(first);
      };
      return (page && std::ranges::any_of(page->entries, is_inside)) || is_folder() ? std::optional(folder)
                                                                                    : std::nullopt;
    }
    // A policy for `team/*` denies the prefix `team`, and one for released weights often denies all listing.
    const std::optional<bool> has_inner = unless_denied(is_folder);
    if (has_inner == true) return folder;
    std::optional<FolderEntry> object = unless_denied([&] { return look_up_by_reading(path); }).value_or(std::nullopt);
    if (object || has_inner) return object;
    throw AccessDenied(
        path,
        "cannot look up: access is denied, or there is no such object; an object needs s3:GetObject, a folder needs "
        "s3:ListBucket too, and the bucket may need credentials or --requester-pays");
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
    std::optional<ObjectPage> page = first_page(start, "1000");
    if (!page || !page->next.empty()) return nullptr;
    std::erase_if(page->entries, is_emptied);
    const auto listing = std::make_shared<const Listing>(start, std::move(page->entries));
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
    return open_object(service_.client(path), kept_, path, key_of(path),
                       listing ? listing->look_up(key_of(path)).value_or(FolderEntry()).version : version);
  }

  void put(Path path, std::string_view bytes, Durability /*durability*/) override {
    const Request request{.method = "PUT", .headers = service_.headers_for_new_object(""), .body = bytes};
    kept_.keep(path, service_.send(path, "write", request).header("etag"), bytes);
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

  void remove_file(Path path) override {
    try {
      service_.send(path, "remove", {.method = "DELETE", .expected = {"404"}});
    } catch (const AccessDenied&) {
      if (!look_up(path)) return;
      if (!lies_in_staging(key_of(path))) throw;
      put(path, "", Durability::unsynced);
    }
  }

  Uploads& uploads() override { return *uploads_; }

 private:
  std::shared_ptr<const Listing> listing_for(Path path) {
    const std::lock_guard lock(mutex_);
    for (const auto& known : listings_) {
      if (auto listing = known.lock(); listing && listing->covers(path)) return listing;
    }
    return nullptr;
  }

  /// Of the keys that start with this one. Nothing if the policy or the service allows no such prefix.
  std::optional<ObjectPage> first_page(Path path, const std::string& most_keys) {
    Request request = listing_request({{"prefix", key_of(path)}, {"max-keys", most_keys}});
    request.expected = {"InvalidArgument"};
    const auto response = unless_denied([&] { return service_.client(path).send(request, path, "list"); });
    if (!response || !response->is_success()) return std::nullopt;
    return blame(path, [&] { return parse_object_page(response->body); });
  }

  /// Stops once it has `enough`.
  std::vector<FolderEntry> objects(Path path, std::map<std::string, std::string> query, size_t enough = SIZE_MAX) {
    Request request = listing_request(std::move(query));
    std::vector<FolderEntry> entries;
    if (enough != SIZE_MAX) request.query["max-keys"] = std::to_string(enough);
    for (;; request.query.erase("max-keys")) {
      ObjectPage page =
          blame(path, [&] { return parse_object_page(service_.client(path).send(request, path, "list").body); });
      std::erase_if(page.entries, is_emptied);
      std::ranges::move(page.entries, std::back_inserter(entries));
      if (page.next.empty() || entries.size() >= enough) return entries;
      if (std::exchange(request.query["continuation-token"], page.next) == page.next)
        throw Error(ErrorKind::system, path, "cannot list: the service gives the same page again and again");
    }
  }

  /// With GET, since the answer to a HEAD request cannot tell why it was refused.
  std::optional<FolderEntry> look_up_by_reading(Path path) {
    char first = 0;
    const std::span<char> room(&first, 1);
    const HttpResponse response =
        service_.send(path, "read",
                      {.headers = {{"range", "bytes=0-0"}},
                       .into = {&room, 1},
                       .is_whole = [](const HttpResponse& answer) { return !answer.header("etag").empty(); },
                       .expected = {"404", "416"}});
    const std::string range = response.header("content-range");
    const int64_t size =
        response.status == 200 ? std::ssize(response.body) : parse_count(split(range, '/').back()).value_or(0);
    if (response.status == 404 || is_emptied({key_of(path), size})) return std::nullopt;
    return FolderEntry{base_name(path), size, false, response.header("etag")};
  }

  Service service_;
  std::unique_ptr<Uploads> uploads_;
  KeptObjects kept_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Listing>> listings_;
};

}  // namespace

bool has_buckets() { return true; }

std::unique_ptr<Storage> make_bucket_storage(const BucketOptions& options) {
  return std::make_unique<BucketStorage>(options);
}

}  // namespace reshard
