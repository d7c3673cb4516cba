#include "compute/dequantize.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "compute/few_bits.hpp"
#include "transform/naming.hpp"
#include "transform/reshape.hpp"
#include "transform/scales.hpp"

namespace reshard {
namespace {

constexpr const char* quantization_key = "quantization_config";
constexpr const char* activation_scales = "*@(activation_scale|.input_scale|.input_scale_ub|.@(k|v|kv|q|prob)_scale)";

class Dequantizer {
 public:
  Dequantizer(const std::vector<Tensor>& model, const Value& quantization, const Computer& computer)
      : index_(model),
        quantization_(quantization),
        computer_(computer),
        dtype_(computer.asked.value_or(main_dtype(model) == DType::float16 ? DType::float16 : DType::bfloat16)) {}

  /// Nothing for a tensor that is no quantised weight.
  std::optional<Tensor> from_fp8(const Tensor& weight) {
    const Tensor* scale = scale_of(weight);
    const bool has_halves = weight.dtype == DType::int8 || weight.dtype == DType::float4_e2m1fn_x2;
    if (scale == nullptr && is_float8(weight.dtype) && weight.tied_to.empty())
      throw input_error("has '{0}' in {1}, but no '{0}_scale_inv' or other scale for it; is a file missing?",
                        weight.name, name_of(weight.dtype));
    if (scale == nullptr || (is_castable(weight.dtype) && !scale->name.ends_with("_scale_inv"))) return std::nullopt;
    if ((!is_float8(weight.dtype) && !has_halves) || weight.shape.size() < 2 || weight.count() == 0)
      throw input_error(
          "expected an FP8 matrix for the scale '{}', found {} of shape {}; start from the original model", scale->name,
          name_of(weight.dtype), to_string(weight.shape));
    if (!is_castable(scale->dtype) && scale->dtype != DType::uint8 && scale->dtype != DType::float8_e8m0fnu)
      throw input_error("has the scale '{}' in {}, which is unsupported", scale->name, name_of(scale->dtype));
    if (weight.shape.size() > 2 && quantization_.get("quant_method") != "fp8")
      throw input_error("has the stack of experts '{}' in FBGEMM's FP8, which is unsupported", weight.name);

    Tensor like{.name = weight.name, .dtype = dtype_, .shape = weight.shape};
    like.shape.back() *= has_halves ? 2 : 1;
    const int64_t rows = weight.shape[weight.shape.size() - 2];
    const int64_t count = weight.count() / rows / weight.shape.back();
    const ScaleBlock block = block_of(like, *scale, has_halves);
    const Dims grid{count, divide_up(rows, block.rows), divide_up(like.shape.back(), block.columns)};
    used.insert(scale->name);
    return scaled_codes(like, with_shape(weight, {count, rows, weight.shape.back()}), with_shape(*scale, grid), block,
                        computer_);
  }

  std::optional<Tensor> from_mxfp4(const Tensor& blocks) {
    constexpr std::string_view ending = "_blocks";
    if (!blocks.name.ends_with(ending)) return std::nullopt;
    const std::string name = blocks.name.substr(0, blocks.name.size() - ending.size());
    const Tensor* scales = index_.find(name + "_scales");
    if (scales == nullptr) throw input_error("has '{}', but no '{}_scales'; is a file missing?", blocks.name, name);
    const Dims& shape = blocks.shape;
    if (blocks.dtype != DType::uint8 || shape.size() != 4 || shape[3] != 16 || blocks.count() == 0)
      throw input_error("expected uint8 of shape [experts, out, in / 32, 16] for '{}', found {} of shape {}",
                        blocks.name, name_of(blocks.dtype), to_string(shape));
    if (const Dims wanted{shape[0], shape[1], shape[2]};
        scales->shape != wanted || (scales->dtype != DType::uint8 && scales->dtype != DType::float8_e8m0fnu))
      throw input_error("expected uint8 of shape {} for '{}', found {} of shape {}", to_string(wanted), scales->name,
                        name_of(scales->dtype), to_string(scales->shape));
    used.insert(scales->name);
    return mxfp4_experts({.name = name, .dtype = dtype_, .shape = {shape[0], shape[2] * 32, shape[1]}}, blocks, *scales,
                         computer_);
  }

  std::set<std::string> used;  ///< The names of the scales.

 private:
  [[nodiscard]] const Tensor* scale_of(const Tensor& weight) const {
    const std::string& name = weight.name;
    for (const char* ending : {"_scale_inv", "_scale"}) {
      if (const Tensor* scale = index_.find(name + ending)) return scale;
    }
    return name.ends_with(".weight") ? index_.find(name.substr(0, name.rfind('.')) + ".scale") : nullptr;
  }

  /// The last block may be short, so the shapes cannot tell its size.
  [[nodiscard]] ScaleBlock block_of(const Tensor& like, const Tensor& scale, bool has_halves) const {
    const Dims stack(like.shape.begin(), like.shape.end() - 2);
    const int64_t rows = like.shape[stack.size()];
    const int64_t columns = like.shape.back();
    const auto shape_for = [&](ScaleBlock block) {
      Dims shape = stack;
      shape.insert(shape.end(), {divide_up(rows, block.rows), divide_up(columns, block.columns)});
      return shape;
    };
    std::vector<ScaleBlock> blocks{{1, columns}, {rows, columns}};
    if (const Value size = quantization_.get("weight_block_size"); has_halves) {
      blocks = {{1, 32}};
    } else if (!size.is_none()) {
      const auto is_length = [](const Value& one) { return one.is_integer() && one.as_integer() > 0; };
      if (!size.is_sequence() || size.items().size() != 2 || !std::ranges::all_of(size.items(), is_length))
        throw input_error("expected two lengths for weight_block_size in config.json, found {}", describe(size));
      blocks.insert(blocks.begin(),
                    {std::min(size.item(0).as_integer(), rows), std::min(size.item(1).as_integer(), columns)});
    }
    for (const ScaleBlock block : blocks) {
      if (scale.shape == shape_for(block)) return block;
    }
    if (!has_halves && stack.empty() && scale.shape == Dims{rows}) return {1, columns};
    if (!has_halves && (scale.shape == stack || (stack.empty() && scale.shape == Dims{1}))) return {rows, columns};
    throw input_error(
        "expected the shape {} for '{}', since the weight has the shape {}, but found {}; check weight_block_size in "
        "config.json",
        to_string(shape_for(blocks.front())), scale.name, to_string(like.shape), to_string(scale.shape));
  }

  TensorIndex index_;
  const Value& quantization_;
  const Computer& computer_;
  DType dtype_;
};

}  // namespace

Value quantization_in(const Value& config) {
  const Value own = config.get(quantization_key);
  return own.is_dict() ? own : config.get("text_config").get(quantization_key);
}

Value without_quantization(const Value& config) {
  Value plain = config.without({quantization_key});
  if (config.get("text_config").is_dict())
    plain.set("text_config", config.at("text_config").without({quantization_key}));
  return plain;
}

const Tensor* quantised_weight_in(const Part& part) {
  const auto scales = scales_in(part);
  const auto narrow = std::ranges::find_if(part.tensors, is_float8, &Tensor::dtype);
  return !scales.empty() ? scales.begin()->second : narrow != part.tensors.end() ? &*narrow : nullptr;
}

void refuse_if_quantised(const Part& part, std::string_view remedy) {
  if (const Tensor* weight = quantised_weight_in(part))
    throw input_error("is quantised, with '{}' in {}; {}", weight->name, name_of(weight->dtype), remedy);
}

bool dequantize(Checkpoint& checkpoint, const Value& quantization, const Computer& computer) {
  Part& part = checkpoint.main();
  if (!quantization.is_dict()) {
    refuse_if_quantised(part, "give the config.json that has its quantization_config with --config");
    return false;
  }
  const Value method = quantization.get("quant_method");
  if (method != "fp8" && method != "fbgemm_fp8" && method != "mxfp4")
    throw input_error(
        "is quantised by the method {}, which is unsupported; --dequantize takes 'fp8', 'fbgemm_fp8' and 'mxfp4'",
        describe(method));

  Dequantizer dequantizer(part.tensors, quantization, computer);
  std::vector<std::pair<size_t, Tensor>> plain;
  for (const Tensor& tensor : part.tensors) {
    if (auto made = method == "mxfp4" ? dequantizer.from_mxfp4(tensor) : dequantizer.from_fp8(tensor))
      plain.emplace_back(&tensor - part.tensors.data(), std::move(*made));
  }
  for (auto& [position, tensor] : plain) part.tensors[position] = std::move(tensor);
  renew_ties(part.tensors);
  std::vector<std::string> unused;
  change_names(checkpoint, [&](const std::string& name) {
    const bool is_unused = matches_glob(activation_scales, name);
    if (is_unused) unused.push_back(name);
    return is_unused || dequantizer.used.contains(name) ? std::nullopt : std::optional(name);
  });
  for (const Tensor& tensor : part.tensors) {
    if (matches_glob("*@(_scale_inv|.weight_scale*|.weight_zero_point|_proj_scales)", tensor.name))
      throw input_error("has '{}', which belongs to no weight that --dequantize knows; is a file missing?",
                        tensor.name);
  }
  refuse_if_quantised(part, fmt::format("that does not fit the method {}, which config.json names", describe(method)));
  if (!unused.empty()) checkpoint.notes.dropped("the scales for activations: {}", list_some(unused, 2));
  if (!plain.empty())
    checkpoint.notes.remark("{} dequantised from {}", counted(std::ssize(plain), "tensor"), method.as_text());
  return !plain.empty();
}

}  // namespace reshard
