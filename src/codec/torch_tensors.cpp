#include "codec/torch_tensors.hpp"

#include <algorithm>
#include <array>

#include "base/endian.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

bool is_torch(std::string_view module) { return module == "torch" || module.starts_with("torch."); }

std::optional<DType> dtype_of_numpy(const Value& dtype) {
  constexpr std::array<std::pair<std::string_view, DType>, 14> codes{{{"f8", DType::float64},
                                                                      {"f4", DType::float32},
                                                                      {"f2", DType::float16},
                                                                      {"i8", DType::int64},
                                                                      {"i4", DType::int32},
                                                                      {"i2", DType::int16},
                                                                      {"i1", DType::int8},
                                                                      {"u8", DType::uint64},
                                                                      {"u4", DType::uint32},
                                                                      {"u2", DType::uint16},
                                                                      {"u1", DType::uint8},
                                                                      {"b1", DType::boolean},
                                                                      {"c8", DType::complex64},
                                                                      {"c16", DType::complex128}}};
  const Object& object = dtype.as_object();
  if (object.state && object.state->item(1) == ">") return std::nullopt;
  const auto* found =
      std::ranges::find(codes, object.arguments.item(0).as_text(), [](const auto& code) { return code.first; });
  return found == codes.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

UnpickleHooks TensorCollector::hooks() {
  return {.persistent = [this](const Value& id) { return load_storage(id); },
          .call = [this](const Value& callable, const Value& arguments) { return call(callable, arguments); }};
}

const TensorCollector::NamedStorage* TensorCollector::find(const std::string& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : &storages_[found->second];
}

/// ("storage", class, key, device, count [, view]) becomes a 1-D view of the whole storage.
Value TensorCollector::load_storage(const Value& id) {
  if (id.item(0) == "module") return id.item(1);  // The old format's record of a class's source code.
  if (id.item(0) != "storage") throw input_error("expected a reference to a storage, found {}", describe(id));
  // Untyped and quantised storages are counted in bytes, or near enough for a tensor that will be refused.
  const DType dtype = find_dtype(&DTypeInfo::storage_class, id.item(1).name()).value_or(DType::uint8);
  const int64_t item = item_bytes(dtype);
  int64_t count = count_of({id.item(4).as_integer()});
  const auto [position, is_new] = by_key_.emplace(id.item(2).as_text(), storages_.size());
  if (is_new) storages_.push_back({position->first, stored_.catalog.add({}), checked_multiply(count, item), item});
  int64_t offset = 0;
  if (id.items().size() > 5 && !id.item(5).is_none()) {
    offset = checked_multiply(count_of({id.item(5).item(1).as_integer()}), item);
    count = id.item(5).item(2).as_integer();
  }
  stored_.views.push_back(View::dense(storages_[position->second].record, offset, dtype, {count}));
  last_is_storage_ = true;
  return Value::tensor(stored_.views.size() - 1);
}

std::optional<Value> TensorCollector::call(const Value& callable, const Value& arguments) {
  const std::string_view name = callable.name();
  if (!is_torch(callable.module()) || !name.starts_with("_rebuild_")) return std::nullopt;
  if (name == "_rebuild_tensor_v2" || name == "_rebuild_tensor") return rebuild_view(arguments, std::nullopt, 6);
  if (name == "_rebuild_tensor_v3") return rebuild_view(arguments, dtype_of_global(arguments.item(6)), 7);
  if (name == "_rebuild_parameter" || name == "_rebuild_parameter_with_state") return arguments.item(0);
  if (name == "_rebuild_from_type_v2" || name == "_rebuild_from_type") return rebuild_subclass(callable, arguments);
  if (name == "_rebuild_device_tensor_from_cpu_tensor" || name == "_rebuild_device_tensor_from_numpy") {
    // NumPy has no bfloat16, so such a tensor was widened on its way out. The wider values are exact, and we keep them.
    return arguments.item(0).is_tensor() ? arguments.item(0) : rebuild_from_numpy(arguments.item(0));
  }
  return std::nullopt;
}

/// (storage, offset, size, stride, ...), where offset and strides count elements.
Value TensorCollector::rebuild_view(const Value& arguments, std::optional<DType> dtype, size_t flags_position) {
  const size_t storage = arguments.item(0).as_tensor();
  View view = stored_.views.at(storage);
  view.dtype = dtype.value_or(view.dtype);
  const int64_t item = item_bytes(view.dtype);
  view.offset_bytes = checked_add(view.offset_bytes, checked_multiply(arguments.item(1).as_integer(), item));
  view.shape = arguments.item(2).as_dims();
  view.strides_bytes = arguments.item(3).as_dims();
  if (view.offset_bytes < 0 || view.shape.size() != view.strides_bytes.size() ||
      std::ranges::any_of(view.strides_bytes, [](int64_t stride) { return stride < 0; })) {
    throw input_error("a tensor has the shape {}, the strides {} and the offset {}, which do not go together",
                      to_string(view.shape), to_string(view.strides_bytes), view.offset_bytes);
  }
  for (int64_t& stride : view.strides_bytes) stride = checked_multiply(stride, item);
  if (arguments.items().size() > flags_position) {
    const Value& flags = arguments.item(flags_position);
    view.signs = {.negate = flags.get("neg") == true, .conjugate = flags.get("conj") == true && is_complex(view.dtype)};
    if (view.signs.negate && !is_castable(view.dtype) && !is_complex(view.dtype)) {
      throw input_error("a tensor of {} is stored lazily negated; call resolve_neg() before saving",
                        name_of(view.dtype));
    }
  }
  // A pickler never memoises a storage, so the view that stood for it has no other use.
  if (std::exchange(last_is_storage_, false) && storage + 1 == stored_.views.size()) stored_.views.pop_back();
  stored_.views.push_back(std::move(view));
  return Value::tensor(stored_.views.size() - 1);
}

/// An array's state is (version, shape, dtype, is_fortran, bytes), with the bytes inside the pickle.
Value TensorCollector::rebuild_from_numpy(const Value& array) {
  const Value state = array.as_object().state.value_or(Value());
  const std::optional<DType> dtype = dtype_of_numpy(state.item(2));
  if (!dtype) throw input_error("a device tensor is stored as a NumPy array of an unsupported type");
  View view = View::dense(stored_.catalog.add_bytes(state.item(4).as_bytes()), 0, *dtype, state.item(1).as_dims());
  if (state.item(3) == true) {
    view.strides_bytes = dense_strides({view.shape.rbegin(), view.shape.rend()}, item_bytes(*dtype));
    std::ranges::reverse(view.strides_bytes);
  }
  stored_.views.push_back(std::move(view));
  last_is_storage_ = false;
  return Value::tensor(stored_.views.size() - 1);
}

/// (function, class, arguments, attributes). A subclass with data of its own counts as that data.
Value TensorCollector::rebuild_subclass(const Value& callable, const Value& arguments) {
  // For training in float8, torchao wraps the ordinary weight. Its other subclasses hold quantised values.
  if (matches_glob("WeightWith@(Dynamic|Delayed|Static)Float8CastTensor", std::string(arguments.item(1).name()))) {
    const Value weight = Object{.state = arguments.item(3)}.attributes().get("_tensor");
    if (weight.is_tensor()) return weight;
  }
  const bool nested = arguments.item(0).name().starts_with("_rebuild_from_type");
  std::optional<Value> inner = nested ? std::nullopt : call(arguments.item(0), arguments.item(2));
  return inner ? std::move(*inner) : Object{.callable = callable, .arguments = arguments};
}

void TensorCollector::place(const NamedStorage& storage, const Record& record) {
  stored_.catalog.records[storage.record] = record;
}

void TensorCollector::place(const NamedStorage& storage, std::string_view bytes) {
  place(storage, Record{.base = std::ssize(stored_.catalog.memory), .length = std::ssize(bytes)});
  stored_.catalog.memory += bytes;
}

StoredViews TensorCollector::finish() && {
  for (const View& view : stored_.views) {
    const int64_t length = stored_.catalog.records[view.record].length;
    if (view.end_bytes() <= length) continue;
    throw input_error("a tensor of {} with the shape {} reaches byte {} of its storage, which has only {}",
                      name_of(view.dtype), to_string(view.shape), view.end_bytes(), length);
  }
  return std::move(stored_);
}

DType dtype_of_global(const Value& global) {
  const std::optional<DType> dtype = find_dtype(&DTypeInfo::name, global.name());
  if (!dtype) throw input_error("expected a torch dtype that reshard knows, found {}", describe(global));
  return *dtype;
}

bool is_unsupported_tensor(const Value& value) {
  return value.is_object() && is_torch(value.module()) &&
         (value.name().starts_with("_rebuild_") || value.name() == "ShardedTensor" || value.name() == "DTensor");
}

std::string explain_unsupported_tensor(const Value& value) {
  const std::string_view name = value.name();
  if (name == "_rebuild_meta_tensor_no_storage") return "a meta tensor, which was saved without values";
  if (name == "_rebuild_sparse_tensor") return "a sparse tensor; call to_dense() before saving";
  if (name == "_rebuild_qtensor") return "a quantised tensor; call dequantize() before saving";
  const std::string_view type =
      name.starts_with("_rebuild_from_type") ? value.as_object().arguments.item(1).name() : name;
  if (type == "DTensor" || type == "ShardedTensor") {
    return fmt::format("a {}, which holds one rank's shard and not the whole tensor", type);
  }
  return fmt::format("a tensor without dense data of its own ({})", type);
}

std::optional<Value> number_of_numpy_scalar(const Value& value) {
  if (!value.is_object() || value.name() != "scalar" || !value.module().starts_with("numpy")) return std::nullopt;
  const Value& arguments = value.as_object().arguments;
  const std::optional<DType> dtype = dtype_of_numpy(arguments.item(0));
  const std::optional<double> number = dtype ? decode_number(*dtype, arguments.item(1).as_bytes()) : std::nullopt;
  if (!number) return std::nullopt;
  if (dtype == DType::int64) return load<int64_t>(arguments.item(1).as_bytes().data());
  return dtype == DType::int32 ? Value(static_cast<int64_t>(*number)) : Value(*number);
}

}  // namespace reshard
