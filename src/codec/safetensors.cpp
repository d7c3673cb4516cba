#include "codec/safetensors.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/hash_index.hpp"
#include "base/text.hpp"
#include "codec/json.hpp"

namespace reshard {
namespace {

constexpr int64_t most_header_bytes = 100'000'000;  // The library's own limit.
constexpr std::string_view metadata_key = "__metadata__";

/// A view whose offset counts from the start of the data.
View view_of_entry(const std::string& name, const Value& entry) {
  static const std::array<Value, 3> keys{"dtype", "shape", "data_offsets"};
  const std::string& type = entry.at(keys[0]).as_text();
  const std::optional<DType> dtype = find_dtype(&DTypeInfo::safetensors_name, type);
  if (!dtype) throw input_error("tensor '{}' has the unsupported dtype '{}'", name, type);
  Dims shape = entry.at(keys[1]).as_dims();
  if (dtype == DType::float4_e2m1fn_x2) {  // The header counts single values, and torch counts pairs.
    if (shape.empty() || shape.back() % 2 != 0)
      throw input_error("tensor '{}' is F4 of shape {}, but torch needs rows of whole bytes", name, to_string(shape));
    shape.back() /= 2;
  }
  const Range range{entry.at(keys[2]).item(0).as_integer(), entry.at(keys[2]).item(1).as_integer()};
  const int64_t size = checked_multiply(count_of(shape), item_bytes(*dtype));
  if (range.begin < 0 || checked_add(range.begin, size) != range.end) {
    throw input_error("tensor '{}' of shape {} needs {} bytes, but its offsets are {} and {}", name, to_string(shape),
                      size, range.begin, range.end);
  }
  return View::dense(0, range.begin, *dtype, shape);
}

void check_tiling(const SafetensorsFile& file, int64_t data_bytes) {
  std::vector<std::tuple<int64_t, int64_t, size_t>> ranges;
  for (const View& view : file.stored.views) {
    ranges.emplace_back(view.offset_bytes, std::max(view.offset_bytes, view.end_bytes()), ranges.size());
  }
  std::ranges::sort(ranges);
  int64_t position = 0;
  for (const auto& [begin, end, index] : ranges) {
    if (begin != position) {
      throw input_error("tensor '{}' should start at byte {} of the data, but starts at {}", file.names[index],
                        position, begin);
    }
    if (end > data_bytes) {
      throw input_error("tensor '{}' ends at byte {} of the data, but there are only {}; was the file cut short?",
                        file.names[index], end, data_bytes);
    }
    position = end;
  }
  if (position != data_bytes)
    throw input_error("its header describes {} bytes of data, but it has {}", position, data_bytes);
}

void add_header_entry(const std::string& name, const Tensor& tensor, int64_t offset, std::string& header) {
  const std::string_view type = info(tensor.dtype).safetensors_name;
  const bool has_pairs = tensor.dtype == DType::float4_e2m1fn_x2;
  if (type.empty() || (has_pairs && tensor.shape.empty())) {
    throw input_error("tensor '{}' is {}, which safetensors cannot hold; use --to torch", name, name_of(tensor.dtype));
  }
  if (!is_utf8(name) || name == metadata_key) {
    throw input_error("safetensors cannot hold a tensor named '{}'; use --to torch", name);
  }
  Dims shape = tensor.shape;
  if (has_pairs) shape.back() = checked_multiply(shape.back(), 2);
  header.append(",").append(to_json(name)).append(R"(:{"dtype":")").append(type).append(R"(","shape":[)");
  for (const int64_t& length : shape) header.append(&length == shape.data() ? "" : ",").append(std::to_string(length));
  header += fmt::format(R"(],"data_offsets":[{},{}]}})", offset, offset + tensor.size_bytes());
}

}  // namespace

bool looks_like_safetensors(std::string_view head) {
  return head.size() > 8 && head[8] == '{' && load<uint64_t>(head.data()) <= most_header_bytes;
}

SafetensorsFile read_safetensors(const Window& file, uint32_t file_crc) {
  const std::string head = file.head(9);
  if (!looks_like_safetensors(head)) {
    throw input_error("expected a safetensors file, found one that starts with '{}'",
                      printable(file.head(magic_bytes)));
  }
  const int64_t data_offset = 8 + load<int64_t>(head.data());
  SafetensorsFile result;
  HashIndex seen;
  bool has_metadata = false;
  const auto take = [&](const std::string& name, const Value& entry) {
    const uint64_t hash = hash_of(name);
    if (name == metadata_key ? std::exchange(has_metadata, true)
                             : seen.find(hash, [&](size_t at) { return result.names[at] == name; }).has_value())
      throw input_error("the JSON has the key {} twice", describe(name));
    if (name == metadata_key) return void(result.metadata = entry);
    seen.add(hash, result.names.size());
    result.names.push_back(name);
    result.stored.views.push_back(view_of_entry(name, entry));
  };
  parse_json_entries(file.read(8, data_offset - 8, "the header"), "", take);
  check_tiling(result, file.length - data_offset);
  result.stored.catalog.add(file.record(file_crc));
  for (View& view : result.stored.views) view.offset_bytes += data_offset;
  return result;
}

FileContent describe_safetensors(const std::vector<std::pair<std::string, const Tensor*>>& tensors) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return item_bytes(tensors[i].second->dtype); });
  std::vector<int64_t> offsets(tensors.size());
  int64_t end = 0;
  for (const size_t i : order) offsets[i] = std::exchange(end, checked_add(end, tensors[i].second->size_bytes()));

  std::string header = R"({"__metadata__":{"format":"pt"})";
  HashIndex seen;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = tensors[i].first;
    add_header_entry(name, *tensors[i].second, offsets[i], header);
    if (seen.find(hash_of(name), [&](size_t at) { return tensors[at].first == name; }))
      throw input_error("two tensors would both be named '{}'; use --to torch", name);
    seen.add(hash_of(name), i);
  }
  header += '}';
  header.resize(static_cast<size_t>(round_up(std::ssize(header), 8)), ' ');
  if (std::ssize(header) > most_header_bytes) {
    throw input_error("{} tensors need a header of {}, but safetensors allows 100 MB; use --to torch", tensors.size(),
                      format_size(std::ssize(header)));
  }
  std::string prefix;
  append(prefix, uint64_t{header.size()});

  FileContent content;
  content.add_bytes(prefix);
  content.add_bytes(std::move(header));
  for (const size_t i : order) content.add_region(Region::whole(*tensors[i].second));
  return content;
}

}  // namespace reshard
