#include "codec/zarr.hpp"

#include <algorithm>
#include <map>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/json.hpp"

namespace reshard::zarr {
namespace {

void expect(const Value& found, std::initializer_list<Value> known, std::string_view what) {
  if (std::ranges::find(known, found) == known.end())
    throw input_error("its {} is {}, which is unsupported; save it with Orbax's default settings", what,
                      describe(found));
}

/// The dtypes that TensorStore has, with their names in zarr 2. zarr 3 has ours.
const std::map<DType, std::string_view>& version_2_names() {
  using enum DType;
  static const std::map<DType, std::string_view> names{{float16, "<f2"},
                                                       {float32, "<f4"},
                                                       {float64, "<f8"},
                                                       {int8, "|i1"},
                                                       {int16, "<i2"},
                                                       {int32, "<i4"},
                                                       {int64, "<i8"},
                                                       {uint8, "|u1"},
                                                       {uint16, "<u2"},
                                                       {uint32, "<u4"},
                                                       {uint64, "<u8"},
                                                       {boolean, "|b1"},
                                                       {complex64, "<c8"},
                                                       {complex128, "<c16"},
                                                       {bfloat16, "bfloat16"},
                                                       {float8_e4m3fn, "float8_e4m3fn"},
                                                       {float8_e5m2, "float8_e5m2"},
                                                       {float8_e4m3fnuz, "float8_e4m3fnuz"},
                                                       {float8_e5m2fnuz, "float8_e5m2fnuz"},
                                                       {float8_e8m0fnu, "float8_e8m0fnu"}};
  return names;
}

DType dtype_named(const Value& name) {
  for (const auto& [dtype, in_version_2] : version_2_names()) {
    if (name == in_version_2 || name == name_of(dtype)) return dtype;
  }
  throw input_error("it has the unsupported dtype {}", describe(name));
}

/// The codecs that turn a chunk's elements into bytes.
void take_codecs(const Value& codecs, Array& array) {
  const Value& first = codecs.item(0);
  expect(first.get("name"), {"bytes"}, "codec");
  expect(first.get("configuration").get("endian"), {"little", Value()}, "byte order");
  array.is_zstd = codecs.items().size() > 1;
  if (array.is_zstd) expect(codecs.item(1).get("name"), {"zstd"}, "codec");
  if (codecs.items().size() > 2) expect(codecs.item(2).get("name"), {}, "third codec");
}

void take_version_3(const Value& root, Array& array) {
  expect(root.get("zarr_format"), {3}, "zarr_format");
  expect(root.at("chunk_grid").get("name"), {"regular"}, "chunk_grid");
  const Value encoding = root.get("chunk_key_encoding");
  expect(encoding.get("name"), {"default"}, "chunk_key_encoding");
  expect(encoding.get("configuration").get("separator"), {"/", Value()}, "separator");
  expect(root.get("storage_transformers"), {Value(), Value::list()}, "storage_transformers");
  array.dtype = dtype_named(root.at("data_type"));
  array.chunk_shape = root.at("chunk_grid").at("configuration").at("chunk_shape").as_dims();
  const Value& codecs = root.at("codecs");
  array.has_index = codecs.items().size() == 1 && codecs.item(0).get("name") == "sharding_indexed";
  if (!array.has_index) return take_codecs(codecs, array);
  const Value& sharding = codecs.item(0).at("configuration");
  expect(sharding.at("chunk_shape"), {Value::list_of(array.chunk_shape)}, "inner chunk_shape");
  expect(sharding.get("index_location"), {"end", Value()}, "index_location");
  Value names = Value::list();
  for (const Value& codec : sharding.at("index_codecs").items()) names.push_back(codec.get("name"));
  expect(names, {Value::list({"bytes", "crc32c"})}, "index_codecs");
  expect(sharding.at("index_codecs").item(0).get("configuration").get("endian"), {"little", Value()},
         "index's byte order");
  take_codecs(sharding.at("codecs"), array);
}

void take_version_2(const Value& root, Array& array) {
  expect(root.get("zarr_format"), {2}, "zarr_format");
  expect(root.get("order"), {"C"}, "order");
  expect(root.get("filters"), {Value(), Value::list()}, "filters");
  expect(root.get("dimension_separator"), {".", Value()}, "dimension_separator");
  array.dtype = dtype_named(root.at("dtype"));
  array.chunk_shape = root.at("chunks").as_dims();
  array.is_zstd = !root.get("compressor").is_none();
  if (array.is_zstd) expect(root.at("compressor").get("id"), {"zstd"}, "compressor");
}

}  // namespace

Dims Array::grid() const {
  Dims counts;
  for (size_t axis = 0; axis < shape.size(); ++axis) counts.push_back(divide_up(shape[axis], chunk_shape[axis]));
  return counts;
}

std::vector<Dims> Array::positions() const {
  const Dims counts = grid();
  const Dims strides = dense_strides(counts);
  std::vector<Dims> all(count_of(counts));
  for (int64_t number = 0; number < std::ssize(all); ++number) {
    for (size_t axis = 0; axis < counts.size(); ++axis) all[number].push_back(number / strides[axis] % counts[axis]);
  }
  return all;
}

std::string Array::key_of(const Dims& position) const {
  std::vector<std::string> parts(is_version_3 ? 1 : 0, "c");
  for (const int64_t number : position) parts.push_back(std::to_string(number));
  return parts.empty() ? "0" : join(parts, is_version_3 ? "/" : ".");
}

Array parse_array(std::string_view json, bool is_version_3) {
  const Value root = parse_json(json);
  Array array{.is_version_3 = is_version_3, .shape = root.at("shape").as_dims()};
  (is_version_3 ? take_version_3 : take_version_2)(root, array);
  std::ignore = checked_multiply(count_of(array.shape), item_bytes(array.dtype));
  if (array.chunk_shape.size() != array.shape.size() ||
      checked_multiply(count_of(array.chunk_shape), item_bytes(array.dtype)) == 0)
    throw input_error("it has the shape {}, but chunks of {}", to_string(array.shape), to_string(array.chunk_shape));
  const Value fill = root.get("fill_value");
  array.fills_with_zeros =
      fill.is_none() || fill == false || fill == 0 || fill == 0.0 || fill == Value::list({0.0, 0.0});
  return array;
}

bool has_dtype(DType dtype) { return version_2_names().contains(dtype); }

std::string plain_metadata(const Array& array) {
  return to_json(Value::dict({{"zarr_format", 2},
                              {"shape", Value::list_of(array.shape)},
                              {"chunks", Value::list_of(array.chunk_shape)},
                              {"dtype", version_2_names().at(array.dtype)},
                              {"compressor", {}},
                              {"fill_value", {}},
                              {"filters", {}},
                              {"order", "C"},
                              {"dimension_separator", "."}}),
                 JsonStyle::compact);
}

std::optional<Range> parse_index(std::string_view index, int64_t room) {
  if (std::ssize(index) != index_bytes || load<uint32_t>(index.data() + 16) != crc32c_of(index.substr(0, 16)))
    throw Error(ErrorKind::checksum, "",
                "a chunk's index fails its CRC-32C; the file is damaged, so restore it from another copy");
  const auto offset = load<int64_t>(index.data());
  const auto length = load<int64_t>(index.data() + 8);
  if (offset == -1 && length == -1) return std::nullopt;
  if (offset < 0 || length < 0 || checked_add(offset, length) > room)
    throw input_error("a chunk's index names {} bytes from byte {}, but there are only {}", length, offset, room);
  return Range{offset, offset + length};
}

}  // namespace reshard::zarr
