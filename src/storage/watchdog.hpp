/// Notices a storage call that does not return, as on a file server that has gone away.
#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "base/periodic.hpp"
#include "storage/routed_storage.hpp"

namespace reshard {

class Watchdog final : public StorageObserver {
 public:
  /// Such a call cannot be interrupted, so `give_up`, which is called on another thread, has to end the process.
  Watchdog(int rank, Seconds patience, std::function<void(const Error&)> give_up);

  void begin_call(std::string_view call, const std::string& path) override;
  void end_call() override;

 private:
  struct Call {
    std::string_view name;
    const std::string* path;
    Seconds age{};  ///< Counted by rounds, so that time in which the job was suspended is not.
  };

  std::mutex mutex_;
  std::map<std::thread::id, Call> calls_;
  Periodic rounds_;
};

}  // namespace reshard
