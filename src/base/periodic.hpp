/// A background thread that does one thing over and over.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace reshard {

using Seconds = std::chrono::duration<double>;

/// Calls `action`, which must not throw, after each `interval` until it is destroyed.
class Periodic {
 public:
  Periodic(Seconds interval, std::function<void()> action);
  ~Periodic();
  Periodic(const Periodic&) = delete;
  Periodic& operator=(const Periodic&) = delete;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reshard
