/// Turns values into bytes and back, to pass them between the ranks of one run. Nothing stored uses this encoding.
///
/// It takes trivially copyable types, strings, vectors, and any struct with `auto fields() { return std::tie(...); }`.
/// Another type joins by overloading `to_wire` and `from_wire`.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "base/errors.hpp"

namespace reshard {

struct WireOut {
  std::string bytes;
};

struct WireIn {
  std::string_view bytes;

  std::string_view take(size_t count) {
    ensure(count <= bytes.size(), "a whole message from another rank");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  }
};

template <class T>
void to_wire(WireOut& out, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    out.bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else if constexpr (requires(T mutable_value) { mutable_value.fields(); }) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): one list of fields serves both directions
    std::apply([&](const auto&... field) { (to_wire(out, field), ...); }, const_cast<T&>(value).fields());
  } else {
    to_wire(out, value.size());
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      out.bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename T::value_type));
    } else {
      for (const auto& item : value) to_wire(out, item);
    }
  }
}

template <class T>
void from_wire(WireIn& in, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    std::memcpy(static_cast<void*>(&value), in.take(sizeof(T)).data(), sizeof(T));
  } else if constexpr (requires { value.fields(); }) {
    std::apply([&](auto&... field) { (from_wire(in, field), ...); }, value.fields());
  } else {
    size_t size = 0;
    from_wire(in, size);
    value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      const std::string_view items = in.take(size * sizeof(typename T::value_type));
      if (size != 0) std::memcpy(static_cast<void*>(value.data()), items.data(), items.size());
    } else {
      for (auto& item : value) from_wire(in, item);
    }
  }
}

template <class T>
[[nodiscard]] std::string pack(const T& value) {
  WireOut out;
  to_wire(out, value);
  return std::move(out.bytes);
}

template <class T>
[[nodiscard]] T unpack(std::string_view bytes) {
  WireIn in{bytes};
  T value{};
  from_wire(in, value);
  return value;
}

}  // namespace reshard
