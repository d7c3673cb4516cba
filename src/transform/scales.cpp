#include "transform/scales.hpp"

#include "base/text.hpp"

namespace reshard {
namespace {

std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

/// Masks and indices have few bits too, but other names.
bool is_narrow_weight(const Tensor& tensor) {
  if (is_castable(tensor.dtype) || tensor.shape.size() < 2) return false;
  return is_float8(tensor.dtype) ||
         matches_glob("*@(weight|blocks|packed)*", tensor.name.substr(module_of(tensor.name).size()));
}

/// Beside an FP8 matrix, anything but another such matrix or a bias is taken for a scale, whatever it is called.
bool belongs_to(const Tensor& tensor, const Tensor& weight) {
  const std::string own = tensor.name.substr(module_of(weight.name).size());
  if (&tensor == &weight || own.ends_with("bias")) return false;
  if (matches_glob("*@(scale|absmax|SCB|zeros|zero_point)*", own)) return true;
  return is_float8(weight.dtype) && is_castable(tensor.dtype) && !module_of(weight.name).empty();
}

}  // namespace

std::map<std::string, const Tensor*> scales_in(const Part& part) {
  std::map<std::string, const Tensor*> weights;  // By the start of the names of their scales.
  std::map<std::string, const Tensor*> scales;
  const TensorIndex model(part.tensors);
  for (const Tensor& tensor : part.tensors) {
    if (is_narrow_weight(tensor)) weights.emplace(module_of(tensor.name), &tensor);
    // bitsandbytes may keep its packed bytes in any dtype.
    const size_t end = tensor.name.rfind(".absmax");
    if (const Tensor* packed = end == std::string::npos ? nullptr : model.find(tensor.name.substr(0, end)))
      scales.emplace(tensor.name, packed);
  }
  for (const Tensor& tensor : weights.empty() ? std::span<const Tensor>() : part.tensors) {
    const auto weight = weights.find(module_of(tensor.name));
    if (weight != weights.end() && belongs_to(tensor, *weight->second)) scales.emplace(tensor.name, weight->second);
  }
  return scales;
}

}  // namespace reshard
