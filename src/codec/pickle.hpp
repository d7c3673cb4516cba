/// Python's pickle: a program for a stack machine that builds one value. We build the value and call nothing.
/// Specification: https://docs.python.org/3/library/pickletools.html
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/wire.hpp"
#include "model/value.hpp"

namespace reshard {

struct UnpickleHooks {
  /// Gives the value that a persistent id stands for. Without it, such ids are refused.
  std::function<Value(const Value& id)> persistent;
  /// May give the result of a call to a global. Without an answer, the call stays an inert object.
  std::function<std::optional<Value>(const Value& callable, const Value& arguments)> call;
};

struct Unpickled {
  Value value;
  size_t length = 0;  ///< The bytes that the pickle took.
};

/// Reads the pickle, of any protocol, that starts `bytes`. Nothing if they end before it does.
[[nodiscard]] std::optional<Unpickled> unpickle_start(std::string_view bytes, const UnpickleHooks& hooks = {});

/// Reads a pickle that must be complete.
[[nodiscard]] Value unpickle(std::string_view bytes, const UnpickleHooks& hooks = {});

/// Writes protocol 2, the one that `torch.load` reads by default. `tensor` gives what to write for each tensor.
[[nodiscard]] std::string pickle(const Value& root, const std::function<Value(size_t)>& tensor = nullptr);

void to_wire(WireOut& out, const Value& value);
void from_wire(WireIn& in, Value& value);

}  // namespace reshard
