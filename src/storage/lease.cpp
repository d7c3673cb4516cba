#include "storage/lease.hpp"

#include <atomic>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int beats_per_term = 6;

std::string prefix_of_this_host() { return fmt::format("lease-{:016x}-", host_identity()); }

class Lease final : public Lock {
 public:
  Lease(Storage& storage, std::string path, Seconds term) : storage_(storage), path_(std::move(path)) {
    storage_.put(path_, random_token(), Durability::synced);
    heart_.emplace(term / beats_per_term, [this] { beat(); });
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() override {
    heart_.reset();
    attempt([&] { storage_.remove(path_); });
  }

  bool is_held() override { return !lost_ && storage_.look_up(path_); }

 private:
  void beat() {
    attempt([&] {
      lost_ = !is_held();
      if (!lost_) storage_.put(path_, random_token(), Durability::synced);
    });
  }

  Storage& storage_;
  std::string path_;
  std::atomic<bool> lost_ = false;
  std::optional<Periodic> heart_;
};

bool is_abandoned(Storage& storage, const std::string& folder, const FolderEntry& lease, Seconds term) {
  if (lease.name.starts_with(prefix_of_this_host())) {
    if (const auto process = parse_count(split(lease.name, '-').at(2))) return !is_alive(*process);
  }
  for (const auto start = Clock::now(); Clock::now() - start < term;) {
    std::this_thread::sleep_for(term / beats_per_term / 4);
    const std::optional<FolderEntry> now = storage.look_up(join_path(folder, lease.name));
    if (!now || now->version != lease.version) return !now;
  }
  return true;
}

}  // namespace

std::unique_ptr<Lock> try_lease(Storage& storage, const std::string& folder, Seconds term) {
  const std::string own_name = fmt::format("{}{}-{}", prefix_of_this_host(), process_id(), random_token());
  auto lease = std::make_unique<Lease>(storage, join_path(folder, own_name), term);
  for (const FolderEntry& other : storage.list(folder)) {
    if (!other.name.starts_with("lease-") || other.name == own_name) continue;
    if (!is_abandoned(storage, folder, other, term)) return nullptr;
    storage.remove(join_path(folder, other.name));
  }
  return lease;
}

}  // namespace reshard
