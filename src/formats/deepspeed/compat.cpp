#include <algorithm>

#include "formats/deepspeed/deepspeed.hpp"
#include "pytorch/names.hpp"
#include "pytorch/weight_files.hpp"

namespace reshard::deepspeed {
namespace {

/// Widening is exact. The script also rounds integer buffers to float32, which we do not.
void widen(Checkpoint& checkpoint, const Target& /*target*/, const Selection& /*selection*/) {
  for (Tensor& tensor : checkpoint.main().tensors) {
    if (tensor.dtype == DType::float16 || tensor.dtype == DType::bfloat16) tensor.dtype = DType::float32;
  }
}

/// The script's order is buffers, frozen parameters, trained ones, and further names of tied ones.
Layout lay_out_fp32(const Checkpoint& checkpoint, const Target& target) {
  const Value& native = checkpoint.native;
  if (native.is_none())
    throw input_error("is tensor-parallel, which zero_to_fp32.py does not merge; use convert with --rules");
  const TensorIndex index(checkpoint.main().tensors);
  const auto listed = [&](const Value& keys) {
    std::vector<const Tensor*> tensors;
    for (const std::string& key : keys.is_none() ? std::vector<std::string>() : keys.as_texts()) {
      if (const Tensor* tensor = index.find(without_wrappers(key))) tensors.push_back(tensor);
    }
    return tensors;
  };
  std::vector<const Tensor*> tensors = listed(native.at("model_file").get("buffer_names"));
  std::vector<const Tensor*> trained;
  for (const Value& group : native.has("groups") ? native.at("groups").items() : std::vector<Value>())
    std::ranges::copy(listed(group), std::back_inserter(trained));
  const auto is_trained = [&](const std::string& name) {
    return std::ranges::find(trained, name, &Tensor::name) != trained.end();
  };
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (std::ranges::count(tensors, &tensor) != 0 || is_trained(tensor.name)) continue;
    const bool is_frozen = !trained.empty() && !is_trained(tensor.tied_to);
    if (!is_frozen || !target.settings.has("exclude_frozen_parameters"))
      (tensor.tied_to.empty() ? tensors : trained).push_back(&tensor);
  }
  std::ranges::copy(trained, std::back_inserter(tensors));

  Layout layout;
  const Container container = target.settings.has("safe_serialization") ? Container::safetensors : Container::torch;
  add_weight_files(layout, tensors, target.settings.has("name") ? INT64_MAX : target.size("max_shard_size"), container);
  if (!target.settings.has("name")) return layout;
  layout.files.front().name = target.settings.at("name").as_text();
  layout.claims.clear();
  return layout;
}

constexpr std::array fp32_settings{Setting{"max_shard_size"}, Setting{"safe_serialization"},
                                   Setting{"exclude_frozen_parameters"}, Setting{"name"}};

}  // namespace

const Format fp32_output{.name = "zero-to-fp32",
                         .writer = {.prepare = widen, .lay_out = lay_out_fp32, .settings = fp32_settings},
                         .tool = "zero-to-fp32"};

}  // namespace reshard::deepspeed
