#include "storage/lease.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int beats_per_term = 6;
/// Longer than the clocks of two nodes differ, and than any mount caches a file's time.
constexpr int64_t surely_dead_after_seconds = 3600;

std::string prefix_of_this_host() { return fmt::format("lease-{:016x}-", host_identity()); }

class Lease final : public Lock {
 public:
  Lease(Storage& storage, std::string path, Seconds term) : storage_(storage), path_(std::move(path)) {
    storage_.put(path_, random_token(), Durability::unsynced);
    heart_.emplace(term / beats_per_term, [this] { beat(); });
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() override {
    heart_.reset();
    attempt([&] { storage_.remove_file(path_); });
  }

  bool is_held() override {
    storage_.refresh(path_);
    if (!lost_ && !storage_.look_up(path_)) lost_ = true;
    return !lost_;
  }
  [[nodiscard]] bool was_lost() const override { return lost_; }

 private:
  void beat() {
    attempt([&] {
      if (is_held()) storage_.put(path_, random_token(), Durability::unsynced);
    });
  }

  Storage& storage_;
  std::string path_;
  std::atomic<bool> lost_ = false;
  std::optional<Periodic> heart_;
};

/// Nothing once the lease is gone. It is opened, since a mount may answer a mere look from its cache.
std::optional<std::string> sign_of_life(Storage& storage, const std::string& path) {
  std::string content;
  if (!storage.traits(path).is_far) attempt([&] { content = read_if_there(storage, path).value_or(""); });
  const std::optional<FolderEntry> entry = storage.look_up(path);
  return entry ? std::optional(entry->version + content) : std::nullopt;
}

bool stays_silent(Storage& storage, const std::string& path, Seconds term) {
  const std::optional<std::string> first = sign_of_life(storage, path);
  for (const auto start = Clock::now(); first && Clock::now() - start < term;) {
    std::this_thread::sleep_for(term / beats_per_term / 4);
    if (const std::optional<std::string> now = sign_of_life(storage, path); now != first) return !now;
  }
  return true;
}

}  // namespace

std::unique_ptr<Lock> try_lease(Storage& storage, const std::string& folder, Seconds term, const std::string& guard) {
  const std::string ending = guard.empty() ? "" : "-" + guard;
  const std::string own_name = fmt::format("{}{}-{}{}", prefix_of_this_host(), process_id(), random_token(), ending);
  std::unique_ptr<Lease> lease;
  try {
    lease = std::make_unique<Lease>(storage, join_path(folder, own_name), term);
  } catch (const Error&) {
    if (!storage.traits(folder).has_links || storage.look_up(folder)) throw;
    return nullptr;  // The holder has just left with the folder.
  }
  const std::vector<FolderEntry> entries = storage.list(folder);
  const auto own = std::ranges::find(entries, own_name, &FolderEntry::name);
  const auto is_abandoned = [&](const FolderEntry& other) {
    if (!ending.empty() && other.name.ends_with(ending)) return true;
    if (own != entries.end() && own->modified - other.modified > surely_dead_after_seconds) return true;
    if (other.name.starts_with(prefix_of_this_host())) {
      if (const auto process = parse_count(split(other.name, '-').at(2))) return !is_alive(*process);
    }
    return stays_silent(storage, join_path(folder, other.name), term);
  };
  for (const FolderEntry& other : entries) {
    if (!other.name.starts_with("lease-") || other.name == own_name) continue;
    if (!is_abandoned(other)) return nullptr;
    storage.remove(join_path(folder, other.name));
  }
  return lease;
}

}  // namespace reshard
