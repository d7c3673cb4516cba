#include "base/checksums.hpp"

#include <array>
#include <utility>

#include <isa-l/crc.h>
#include <xxhash.h>
#include <zlib.h>

#include "base/errors.hpp"

namespace reshard {

uint32_t crc32_of(std::string_view bytes, uint32_t before) {
  return ::crc32_gzip_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

uint32_t crc32_share(uint32_t crc, int64_t bytes_after) {
  static constexpr std::array<char, 8192> zeros{};
  if (bytes_after == 0 || crc == 0) return crc;
  // Running over so few zeros is quicker than zlib's powers.
  if (bytes_after <= std::ssize(zeros)) return ~crc32_of({zeros.data(), static_cast<size_t>(bytes_after)}, ~crc);
  return static_cast<uint32_t>(::crc32_combine(crc, 0, bytes_after));
}

uint32_t crc32c_of(std::string_view bytes) {
  ensure(std::in_range<int>(bytes.size()), "less than 2 GiB for a CRC-32C");
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): ISA-L only reads them
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~::crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

uint64_t hash_of(std::string_view bytes, uint64_t seed) {
  return ::XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t hash_of(int64_t number, uint64_t seed) { return ::XXH3_64bits_withSeed(&number, sizeof(number), seed); }

Hash128 hash128_of(std::string_view bytes, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.low64, hash.high64};
}

}  // namespace reshard
