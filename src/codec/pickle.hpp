/// Python's pickle: a program for a stack machine that builds one value. We build the value and call nothing.
/// Specification: https://docs.python.org/3/library/pickletools.html
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/wire.hpp"
#include "model/value.hpp"

namespace reshard {

class BatchMeter;

/// Lists that a reader has no use for. Their items are stepped over where that is possible, so any may be missing.
struct UnwantedLists {
  struct Place {
    std::string_view class_name;
    std::string_view attribute;
  };

  std::span<const Place> places;
  BatchMeter& meter;
};

struct UnpickleHooks {
  /// Gives the value that a persistent id stands for. Without it, such ids are refused.
  std::function<Value(const Value& id)> persistent;
  /// May give the result of a call to a global. Without an answer, the call stays an inert object.
  std::function<std::optional<Value>(const Value& callable, const Value& arguments)> call;
  /// May give a smaller value for an object that has just got its state, so that the object can be freed. The object
  /// itself still appears wherever the pickle uses it a second time.
  std::function<std::optional<Value>(const Value& object)> built;
  const UnwantedLists* unwanted = nullptr;
};

struct Unpickled {
  Value value;
  size_t length = 0;  ///< The bytes that the pickle took.
};

/// Thrown if the pickle needs an item of an unwanted list after all. Read it again, and want everything.
struct SkippedTooMuch {};

/// Reads the pickle, of any protocol, that starts `bytes`. Nothing if they end before it does.
[[nodiscard]] std::optional<Unpickled> unpickle_start(std::string_view bytes, const UnpickleHooks& hooks = {});

/// Reads a pickle that must be complete.
[[nodiscard]] Value unpickle(std::string_view bytes, const UnpickleHooks& hooks = {});

/// Gives what to write for a tensor of the tree. Containers that it makes are written and then forgotten, so a huge
/// tree can be put off, part by part, behind stand-in tensors.
using PickleTensor = std::function<Value(size_t)>;

class Pickler;

/// The start of many pickles that have large values in common. Those are pickled once, here, and later only recalled.
class PicklePreamble {
 public:
  explicit PicklePreamble(const Value& shared);
  [[nodiscard]] const Pickler& pickler() const { return *pickler_; }

 private:
  std::shared_ptr<const Pickler> pickler_;
};

/// Writes protocol 2, the one that `torch.load` reads by default.
[[nodiscard]] std::string pickle(const Value& root, const PickleTensor& tensor = nullptr,
                                 const PicklePreamble* preamble = nullptr);

void to_wire(WireOut& out, const Value& value);
void from_wire(WireIn& in, Value& value);

}  // namespace reshard
