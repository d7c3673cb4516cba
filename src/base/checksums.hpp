/// CRC-32 as zip uses it, and the hash that fingerprints and summaries use.
#pragma once

#include <cstdint>
#include <string_view>

namespace reshard {

/// Continues the CRC `before` over `bytes`, with the fastest vector kernel that the processor has.
[[nodiscard]] std::uint32_t crc32_of(std::string_view bytes, std::uint32_t before = 0);

/// What a range with this CRC contributes to the CRC of a longer one that goes on for `bytes_after` more.
/// The CRC of a whole is the XOR of the contributions of its parts, so parts may be summed in any order, anywhere.
[[nodiscard]] std::uint32_t crc32_share(std::uint32_t crc, std::int64_t bytes_after);

/// CRC-32C, which TensorStore uses.
[[nodiscard]] std::uint32_t crc32c_of(std::string_view bytes);

/// XXH3. Chain calls through `seed` to hash several things.
[[nodiscard]] std::uint64_t hash_of(std::string_view bytes, std::uint64_t seed = 0);
[[nodiscard]] std::uint64_t hash_of(std::int64_t number, std::uint64_t seed);

/// XXH3's 128-bit hash. Sums wrap around.
struct Hash128 {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  void operator+=(const Hash128& more) {
    low += more.low;
    high += more.high + (low < more.low ? 1 : 0);
  }
};
[[nodiscard]] Hash128 hash128_of(std::string_view bytes, std::uint64_t seed);

}  // namespace reshard
