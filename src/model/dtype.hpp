/// Element types, under the names that torch gives them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace reshard {

// clang-format off
enum class DType : std::uint8_t {
  float64, float32, float16, bfloat16,
  int64, int32, int16, int8, uint64, uint32, uint16, uint8, boolean,
  complex128, complex64, complex32,
  float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu, float4_e2m1fn_x2,
  bits16, bits8, bits1x8, bits2x4, bits4x2, bcomplex32, float8_e5m3fnu,
};
// clang-format on

struct DTypeInfo {
  DType dtype;
  std::int64_t item_bytes;
  std::string_view name;
  std::string_view safetensors_name;  ///< Empty where safetensors has no such type.
  std::string_view storage_class;     ///< torch's typed storage; empty for types that use an untyped one.
};

[[nodiscard]] const DTypeInfo& info(DType dtype);
[[nodiscard]] inline std::int64_t item_bytes(DType dtype) { return info(dtype).item_bytes; }
[[nodiscard]] inline std::string_view name_of(DType dtype) { return info(dtype).name; }

/// Looks a type up by one of its names, as in `find_dtype(&DTypeInfo::safetensors_name, "BF16")`.
[[nodiscard]] std::optional<DType> find_dtype(std::string_view DTypeInfo::* column, std::string_view name);

/// The real floating types of 16 bits or more: those that a cast reads and writes.
[[nodiscard]] inline bool is_castable(DType dtype) { return dtype <= DType::bfloat16; }
/// A cast reads these too. It never writes them, since they are of little use without scales.
[[nodiscard]] inline bool is_float8(DType dtype) {
  return dtype >= DType::float8_e4m3fn && dtype <= DType::float8_e5m2fnuz;
}
[[nodiscard]] inline bool is_integral(DType dtype) { return dtype >= DType::int64 && dtype <= DType::boolean; }
[[nodiscard]] inline bool is_complex(DType dtype) {
  return (dtype >= DType::complex128 && dtype <= DType::complex32) || dtype == DType::bcomplex32;
}

/// One element as a number, for the 32- and 64-bit types that counters are kept in.
[[nodiscard]] std::optional<double> decode_number(DType dtype, std::string_view bytes);

}  // namespace reshard
