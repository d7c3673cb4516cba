#include "storage/watchdog.hpp"

namespace reshard {
namespace {

constexpr Seconds round_length{0.1};

}  // namespace

Watchdog::Watchdog(int rank, Seconds patience, std::function<void(const Error&)> give_up)
    : rounds_(round_length, [this, rank, patience, give_up = std::move(give_up)] {
        const std::lock_guard lock(mutex_);
        for (auto& [thread, call] : calls_) {
          call.age += round_length;
          if (call.age <= patience) continue;
          give_up({ErrorKind::system, *call.path,
                   fmt::format("rank {} has been trying to {} for {} s (--stall-timeout); check the storage, and run "
                               "the same command to resume",
                               rank, call.name, patience.count())});
        }
      }) {}

void Watchdog::begin_call(std::string_view call, const std::string& path) {
  const std::lock_guard lock(mutex_);
  calls_[std::this_thread::get_id()] = {call, &path};
}

void Watchdog::end_call() {
  const std::lock_guard lock(mutex_);
  calls_.erase(std::this_thread::get_id());
}

}  // namespace reshard
