#include "model/dtype.hpp"

#include <array>

#include "base/endian.hpp"

namespace reshard {
namespace {

constexpr std::array<DTypeInfo, 29> table{{
    {DType::float64, 8, "float64", "F64", "DoubleStorage"},
    {DType::float32, 4, "float32", "F32", "FloatStorage"},
    {DType::float16, 2, "float16", "F16", "HalfStorage"},
    {DType::bfloat16, 2, "bfloat16", "BF16", "BFloat16Storage"},
    {DType::int64, 8, "int64", "I64", "LongStorage"},
    {DType::int32, 4, "int32", "I32", "IntStorage"},
    {DType::int16, 2, "int16", "I16", "ShortStorage"},
    {DType::int8, 1, "int8", "I8", "CharStorage"},
    {DType::uint64, 8, "uint64", "U64", ""},
    {DType::uint32, 4, "uint32", "U32", ""},
    {DType::uint16, 2, "uint16", "U16", ""},
    {DType::uint8, 1, "uint8", "U8", "ByteStorage"},
    {DType::boolean, 1, "bool", "BOOL", "BoolStorage"},
    {DType::complex128, 16, "complex128", "", "ComplexDoubleStorage"},
    {DType::complex64, 8, "complex64", "C64", "ComplexFloatStorage"},
    {DType::complex32, 4, "complex32", "", ""},
    {DType::float8_e4m3fn, 1, "float8_e4m3fn", "F8_E4M3", ""},
    {DType::float8_e5m2, 1, "float8_e5m2", "F8_E5M2", ""},
    {DType::float8_e4m3fnuz, 1, "float8_e4m3fnuz", "F8_E4M3FNUZ", ""},
    {DType::float8_e5m2fnuz, 1, "float8_e5m2fnuz", "F8_E5M2FNUZ", ""},
    {DType::float8_e8m0fnu, 1, "float8_e8m0fnu", "F8_E8M0", ""},
    {DType::float4_e2m1fn_x2, 1, "float4_e2m1fn_x2", "F4", ""},
    {DType::bits16, 2, "bits16", "", ""},
    {DType::bits8, 1, "bits8", "", ""},
    {DType::bits1x8, 1, "bits1x8", "", ""},
    {DType::bits2x4, 1, "bits2x4", "", ""},
    {DType::bits4x2, 1, "bits4x2", "", ""},
    {DType::bcomplex32, 4, "bcomplex32", "", ""},
    {DType::float8_e5m3fnu, 1, "float8_e5m3fnu", "", ""},
}};

constexpr bool follows_the_enum() {
  for (size_t row = 0; row < table.size(); ++row) {
    if (static_cast<size_t>(table.at(row).dtype) != row) return false;
  }
  return true;
}
static_assert(follows_the_enum());

}  // namespace

const DTypeInfo& info(DType dtype) { return table.at(static_cast<size_t>(dtype)); }

std::optional<DType> find_dtype(std::string_view DTypeInfo::* column, std::string_view name) {
  for (const DTypeInfo& row : table) {
    if (!name.empty() && row.*column == name) return row.dtype;
  }
  return std::nullopt;
}

std::optional<double> decode_number(DType dtype, std::string_view bytes) {
  if (std::ssize(bytes) != item_bytes(dtype)) return std::nullopt;
  switch (dtype) {
    case DType::float64: return load<double>(bytes.data());
    case DType::float32: return load<float>(bytes.data());
    case DType::int64: return static_cast<double>(load<int64_t>(bytes.data()));
    case DType::int32: return load<int32_t>(bytes.data());
    default: return std::nullopt;
  }
}

}  // namespace reshard
