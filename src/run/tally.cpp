#include "run/tally.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "base/endian.hpp"
#include "kernels/cast.hpp"

namespace reshard {
namespace {

/// How many words have all the bits of `mask`. It is written for the vectoriser.
template <class Word>
int64_t count_with(std::string_view bytes, Word mask) {
  uint32_t total = 0;
  run_with(best_isa(), [&](auto /*vector_bytes*/) {
    uint32_t count = 0;
    for (size_t i = 0; i < bytes.size() / sizeof(Word); ++i)
      count += (load<Word>(bytes.data() + i * sizeof(Word)) & mask) == mask ? 1 : 0;
    total = count;
  });
  return total;
}

/// Of a complex number, each part counts.
int64_t count_non_finite(std::string_view bytes, DType dtype) {
  switch (dtype) {
    case DType::float64:
    case DType::complex128: return count_with<uint64_t>(bytes, 0x7ff0000000000000);
    case DType::float32:
    case DType::complex64: return count_with<uint32_t>(bytes, 0x7f800000);
    case DType::float16:
    case DType::complex32: return count_with<std::uint16_t>(bytes, 0x7c00);
    case DType::bfloat16:
    case DType::bcomplex32: return count_with<std::uint16_t>(bytes, 0x7f80);
    case DType::float8_e5m2: return count_with<std::uint8_t>(bytes, 0x7c);
    case DType::float8_e4m3fn: return count_with<std::uint8_t>(bytes, 0x7f);
    case DType::float8_e5m3fnu:
    case DType::float8_e8m0fnu: return count_with<std::uint8_t>(bytes, 0xff);
    case DType::float8_e4m3fnuz:
    case DType::float8_e5m2fnuz: return std::count(bytes.begin(), bytes.end(), '\x80');
    default: return 0;
  }
}

std::vector<double> values_of(std::string_view bytes, DType dtype) {
  const int64_t item = item_bytes(dtype);
  std::vector<double> values(bytes.size() / item);
  if (is_castable(dtype) && dtype != DType::float64) {
    cast_elements(dtype, bytes.data(), DType::float64, reinterpret_cast<char*>(values.data()), std::ssize(values));
  } else {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = decode_number(dtype, bytes.substr(i * item, item)).value_or(0);
  }
  return values;
}

bool is_close(double a, double b, const Tolerance& tolerance) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b);
}

void compare(const ScanChunk& chunk, DType dtype, const std::optional<Tolerance>& tolerance, Tally& tally) {
  const std::vector<double> a = values_of(chunk.a, dtype);
  const std::vector<double> b = values_of(chunk.b, dtype);
  const auto item = static_cast<size_t>(item_bytes(dtype));
  for (size_t i = 0; i < a.size(); ++i) {
    if (chunk.a.substr(i * item, item) == chunk.b.substr(i * item, item)) continue;
    if (tolerance && is_castable(dtype) && is_close(a[i], b[i], *tolerance)) continue;
    const Tally::Difference difference{chunk.elements.begin + static_cast<int64_t>(i), a[i], b[i]};
    tally.add({.differing = 1, .first = difference, .largest = difference});
  }
}

}  // namespace

double Tally::Difference::size() const { return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b); }

void Tally::add(const Tally& more) {
  if (more.differing != 0) {
    if (differing == 0 || more.first.element < first.element) first = more.first;
    if (differing == 0 ||
        std::pair(more.largest.size(), -more.largest.element) > std::pair(largest.size(), -largest.element))
      largest = more.largest;
  }
  differing += more.differing;
  non_finite_in_a += more.non_finite_in_a;
  non_finite_in_b += more.non_finite_in_b;
  hash += more.hash;
  if (more.number) number = more.number;
}

Tally tally_of(const ScanChunk& chunk, DType dtype, const TallyOptions& options) {
  Tally tally{.non_finite_in_a = count_non_finite(chunk.a, dtype)};
  if (options.hashes) tally.hash = hash128_of(chunk.a, chunk.elements.begin * item_bytes(dtype) / scan_chunk_bytes);
  if (options.hashes) tally.number = decode_number(dtype, chunk.a);
  if (chunk.b.empty()) return tally;
  const bool is_equal = chunk.a == chunk.b;
  tally.non_finite_in_b = is_equal ? tally.non_finite_in_a : count_non_finite(chunk.b, dtype);
  if (!is_equal) compare(chunk, dtype, options.tolerance, tally);
  return tally;
}

}  // namespace reshard
