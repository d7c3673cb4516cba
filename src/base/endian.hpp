/// Little-endian numbers at any alignment, as every format here stores them.
#pragma once

#include <bit>
#include <cstring>
#include <string>

namespace reshard {

static_assert(std::endian::native == std::endian::little, "reshard runs on little-endian machines only");

template <class T>
[[nodiscard]] T load(const char* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof(T));
  return number;
}

template <class T>
void store(char* bytes, T number) {
  std::memcpy(bytes, &number, sizeof(T));
}

template <class T>
void append(std::string& bytes, T number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(T));
}

}  // namespace reshard
