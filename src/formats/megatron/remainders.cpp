#include "formats/megatron/remainders.hpp"

#include <array>
#include <cstring>

#include "base/endian.hpp"
#include "base/errors.hpp"
#include "transform/computed.hpp"

namespace reshard::megatron {
namespace {

using Operands = std::span<const char* const>;

template <class Remainder>
void join_halves(Operands operands, char* into, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto remainder = load<Remainder>(operands[1] + i * sizeof(Remainder));
    if (!(remainder >= INT16_MIN && remainder <= INT16_MAX) ||
        static_cast<Remainder>(static_cast<int32_t>(remainder)) != remainder)
      throw input_error("expected the 16-bit remainder of a master weight, found {}; --only model reads the weights",
                        remainder);
    const uint32_t bits =
        (uint32_t{load<uint16_t>(operands[0] + i * 2)} << 16) + static_cast<uint32_t>(static_cast<int32_t>(remainder));
    std::memcpy(into + i * 4, &bits, 4);
  }
}

void take_high_half(Operands operands, char* into, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto bits = static_cast<uint16_t>((load<uint32_t>(operands[0] + i * 4) + 0x8000) >> 16);
    std::memcpy(into + i * 2, &bits, 2);
  }
}

template <class Remainder>
void take_low_half(Operands operands, char* into, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Remainder remainder = load<int16_t>(operands[0] + i * 4);
    std::memcpy(into + i * sizeof(Remainder), &remainder, sizeof(Remainder));
  }
}

}  // namespace

Tensor master_from(const Tensor& weight, const Tensor& remainder, Catalog& catalog) {
  const bool is_narrow = remainder.dtype == DType::int16;
  if (weight.dtype != DType::bfloat16 || (!is_narrow && remainder.dtype != DType::float32))
    throw input_error(
        "expected a bfloat16 weight and its remainder for '{}', found {} and {}; --only model reads the weights",
        weight.name, name_of(weight.dtype), name_of(remainder.dtype));
  return computed(std::array{weight, remainder}, DType::float32, is_narrow ? join_halves<int16_t> : join_halves<float>,
                  catalog);
}

Tensor weight_of(const Tensor& master, Catalog& catalog) {
  return computed({&master, 1}, DType::bfloat16, take_high_half, catalog);
}

Tensor remainder_of(const Tensor& master, DType stored, Catalog& catalog) {
  return computed({&master, 1}, stored, stored == DType::int16 ? take_low_half<int16_t> : take_low_half<float>,
                  catalog);
}

}  // namespace reshard::megatron
