#include "codec/torch_writer.hpp"

#include <algorithm>
#include <array>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "codec/pickle.hpp"
#include "codec/zip.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

bool is_allowed_global(const Value& global) {
  constexpr std::array allowed{"torch.Size",         "torch.device",        "collections.Counter",
                               "__builtin__.set",    "builtins.set",        "__builtin__.bytearray",
                               "builtins.bytearray", "__builtin__.complex", "builtins.complex"};
  if (global.module() == "torch" && find_dtype(&DTypeInfo::name, global.name())) return true;
  return std::ranges::find(allowed, fmt::format("{}.{}", global.module(), global.name())) != allowed.end();
}

}  // namespace

Value TorchWriter::add(DType dtype, const Dims& shape, std::vector<Region> regions) {
  for (const Region& region : regions)
    ensure(region.tensor == nullptr || region.tensor->dtype == dtype, "one dtype in a storage");
  storages_.push_back({dtype, shape, std::move(regions)});
  return Value::tensor(storages_.size() - 1);
}

Value TorchWriter::rebuild_call(size_t index) const {
  const Storage& storage = storages_.at(index);
  const DTypeInfo& type = info(storage.dtype);
  const bool typed = !type.storage_class.empty();
  const Value id = Value::tuple(
      {"storage", typed ? Value::global("torch", type.storage_class) : Value::global("torch.storage", "UntypedStorage"),
       std::to_string(index), "cpu", count_of(storage.shape) * (typed ? 1 : type.item_bytes)});
  std::vector<Value> arguments{Object{.recipe = Object::Recipe::persistent_id, .arguments = id},
                               0,
                               Value::tuple_of(storage.shape),
                               Value::tuple_of(dense_strides(storage.shape)),
                               false,
                               Value::ordered_dict()};
  if (!typed) arguments.push_back(torch_dtype(storage.dtype));
  return Value::call(Value::global("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3"),
                     std::move(arguments));
}

void TorchWriter::write(const Value& root, FileContent& out) const {
  // No `.format_version`: it would promise torch a layout from which to compute offsets instead of reading them.
  ZipWriter zip(out);
  zip.add("archive/data.pkl", pickle(root, [&](size_t index) { return rebuild_call(index); }, preamble_));
  for (size_t index = 0; index < storages_.size(); ++index) {
    const Storage& storage = storages_[index];
    const int64_t size = checked_multiply(count_of(storage.shape), item_bytes(storage.dtype));
    zip.add(fmt::format("archive/data/{}", index), size, [&](FileContent& member) {
      const int64_t end = member.size() + size;
      for (const Region& region : storage.regions) {
        if (region.tensor == nullptr) {
          member.add_zeros(region.box.count() * item_bytes(storage.dtype));
        } else {
          member.add_region(region);
        }
      }
      member.add_zeros(std::max<int64_t>(end - member.size(), 0));
    });
  }
  zip.add("archive/version", "3\n");
  zip.finish();
}

FileContent TorchWriter::write(const Value& root) const {
  FileContent content;
  write(root, content);
  return content;
}

std::string TorchWriter::bytes_of(const Value& root, const Catalog& catalog) const {
  const FileContent content = write(root);
  std::string bytes;
  for (const Extent& extent : content.extents_in({0, content.size()})) {
    if (const auto* text = std::get_if<std::string_view>(&extent.content)) bytes += *text;
    if (const auto* region = std::get_if<const Region*>(&extent.content))
      bytes += catalog.bytes_of((*region)->tensor->pieces.front().record).value_or("");
    if (const auto* checksum = std::get_if<Extent::Checksum>(&extent.content)) {
      const Range sealed = content.seals().at(checksum->seal);
      append(bytes, crc32_of(std::string_view(bytes).substr(sealed.begin, sealed.size())));
    }
    bytes.resize(extent.range.end);
  }
  return bytes;
}

bool loads_with_weights_only(const Value& tree) {
  bool allowed = true;
  visit(tree, [&](const Value& value) {
    if (value.kind() == Value::Kind::global) allowed = allowed && is_allowed_global(value);
    if (value.kind() == Value::Kind::big_integer) allowed = allowed && value.as_bytes().size() <= 0xff;
    if (value.is_object())
      allowed = allowed && value.as_object().recipe == Object::Recipe::call && !value.as_object().state;
  });
  return allowed;
}

Value torch_dtype(DType dtype) { return Value::global("torch", name_of(dtype)); }

Value torch_strided_layout() {
  return Value::call(Value::global("torch.serialization", "_get_layout"), {"torch.strided"});
}

Value torch_tensor_properties(DType dtype) {
  constexpr std::string_view module = "torch.distributed._shard.sharded_tensor.metadata";
  const Value contiguous = Value::call(Value::global(module, "MEM_FORMAT_ENCODING"), {0});
  return instance_of(Value::global(module, "TensorProperties"),
                     Value::tuple({torch_dtype(dtype), torch_strided_layout(), false, contiguous, false}));
}

Value instance_of(const Value& type, std::optional<Value> state) {
  return Object{Object::Recipe::allocate, type, Value::tuple(), std::move(state)};
}

Value torch_size(const Dims& dims) { return Value::call(Value::global("torch", "Size"), {Value::tuple_of(dims)}); }

}  // namespace reshard
