/// For callers that have libtorch; link `reshard::torch`. It is all in this header, so it fits any build of libtorch.
#pragma once

#include <array>
#include <utility>

#include <torch/nn/module.h>
#include <torch/types.h>
#include <torch/utils.h>

#include "reshard/reshard.hpp"

namespace reshard {
namespace detail {

// clang-format off
inline constexpr std::array<std::pair<const char*, torch::ScalarType>, 20> torch_dtypes{{
    {"float64", at::kDouble}, {"float32", at::kFloat}, {"float16", at::kHalf}, {"bfloat16", at::kBFloat16},
    {"int64", at::kLong}, {"int32", at::kInt}, {"int16", at::kShort}, {"int8", at::kChar},
    {"uint64", at::kUInt64}, {"uint32", at::kUInt32}, {"uint16", at::kUInt16}, {"uint8", at::kByte},
    {"bool", at::kBool}, {"complex128", at::kComplexDouble}, {"complex64", at::kComplexFloat},
    {"complex32", at::kComplexHalf}, {"float8_e4m3fn", at::kFloat8_e4m3fn}, {"float8_e5m2", at::kFloat8_e5m2},
    {"float8_e4m3fnuz", at::kFloat8_e4m3fnuz}, {"float8_e5m2fnuz", at::kFloat8_e5m2fnuz}}};
// clang-format on

inline torch::ScalarType torch_dtype_of(const TensorInfo& info) {
  for (const auto& [name, dtype] : torch_dtypes) {
    if (info.dtype == name) return dtype;
  }
  throw Error(ErrorKind::usage, "", "'" + info.key() + "' is " + info.dtype + ", which only Reader::read takes");
}

inline std::string dtype_name_of(const std::string& key, const torch::Tensor& tensor) {
  for (const auto& [name, dtype] : torch_dtypes) {
    if (tensor.scalar_type() == dtype) return name;
  }
  throw Error(ErrorKind::usage, "", "'" + key + "' is " + c10::toString(tensor.scalar_type()) + ", which is not saved");
}

inline const TensorInfo& info_of(const Reader& reader, const std::string& key) {
  if (const TensorInfo* info = reader.find(key)) return *info;
  throw Error(ErrorKind::input, "", "the checkpoint has no tensor '" + key + "'");
}

inline std::span<std::byte> bytes_of(const torch::Tensor& dense) {
  return {static_cast<std::byte*>(dense.data_ptr()), dense.nbytes()};
}

}  // namespace detail

using NamedTensors = torch::OrderedDict<std::string, torch::Tensor>;

/// A box of a tensor, on the CPU.
inline torch::Tensor read_tensor(const Reader& reader, const std::string& key, const std::vector<std::int64_t>& origin,
                                 const std::vector<std::int64_t>& shape) {
  torch::Tensor tensor = torch::empty(shape, detail::torch_dtype_of(detail::info_of(reader, key)));
  reader.read(key, origin, shape, detail::bytes_of(tensor));
  return tensor;
}

inline torch::Tensor read_tensor(const Reader& reader, const std::string& key) {
  const std::vector<std::int64_t>& shape = detail::info_of(reader, key).shape;
  return read_tensor(reader, key, std::vector<std::int64_t>(shape.size()), shape);
}

/// A module's parameters and buffers.
inline NamedTensors tensors_of(const torch::nn::Module& module) {
  NamedTensors tensors = module.named_parameters();
  tensors.update(module.named_buffers());
  return tensors;
}

/// Fills the module's parameters and buffers by name, in their own dtypes and on their own devices. If a name is
/// missing or a shape differs, it throws before it changes anything.
inline void load_module(torch::nn::Module& module, const Reader& reader) {
  const NamedTensors tensors = tensors_of(module);
  for (const auto& item : tensors) {
    const torch::IntArrayRef saved(detail::info_of(reader, item.key()).shape);
    if (saved == item->sizes()) continue;
    throw Error(ErrorKind::input, "",
                c10::str("'", item.key(), "' has the shape ", saved, ", but the module's has ", item->sizes()));
  }
  const torch::NoGradGuard no_grad;
  for (const auto& item : tensors) item->copy_(read_tensor(reader, item.key()));
}

/// Saves a model's tensors in any format. Two names for one tensor are saved as a tie.
inline Report save_tensors(const NamedTensors& tensors, const std::string& destination, const Options& options = {},
                           const Control& control = {}) {
  Contents contents;
  std::vector<torch::Tensor> dense;
  std::map<const void*, std::string> first_names;
  for (const auto& item : tensors) {
    const auto [first, is_new] = first_names.emplace(item->unsafeGetTensorImpl(), item.key());
    dense.push_back(item->detach().cpu().resolve_conj().resolve_neg().contiguous());
    contents.tensors.push_back({{item.key(), "", detail::dtype_name_of(item.key(), item.value()), item->sizes().vec(),
                                 is_new ? "" : first->second},
                                detail::bytes_of(dense.back())});
  }
  return save(contents, destination, options, control);
}

}  // namespace reshard
