#include "base/periodic.hpp"

#include <future>
#include <thread>

namespace reshard {

struct Periodic::State {
  std::promise<void> end;
  std::jthread thread;
};

Periodic::Periodic(Seconds interval, std::function<void()> action) : state_(std::make_unique<State>()) {
  state_->thread = std::jthread([interval, action = std::move(action), end = state_->end.get_future()] {
    while (end.wait_for(interval) == std::future_status::timeout) action();
  });
}

Periodic::~Periodic() { state_->end.set_value(); }

}  // namespace reshard
