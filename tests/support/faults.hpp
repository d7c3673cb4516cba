/// Lets a test make any call to the storage fail.
#pragma once

#include <functional>

#include "storage/routed_storage.hpp"

namespace reshard::test {

class Faults final : public StorageObserver {
 public:
  /// Called before each call, with its name and path. It throws to make the call fail.
  using Hook = std::function<void(std::string_view call, const std::string& path)>;

  explicit Faults(Hook hook) : hook_(std::move(hook)) {}
  void begin_call(std::string_view call, const std::string& path) override { hook_(call, path); }

 private:
  Hook hook_;
};

}  // namespace reshard::test
