#include "formats/shared/zero/expert_layout.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/names.hpp"
#include "transform/rules/placement.hpp"

namespace reshard::zero {
namespace {

/// DeepSpeed's default for the most elements of experts in one group.
constexpr int64_t largest_group = 178'956'971;

std::map<std::string, int64_t> experts_by_layer(const Value& native) {
  std::map<std::string, int64_t> counts;
  for (const std::string& layer : native.at("expert_layers").as_texts()) {
    const int64_t count = native.at("model_file").at("num_experts").item(counts.size()).as_integer();
    counts.emplace(layer, count);
  }
  return counts;
}

/// The keys of a rank at another degree, from those of a rank at any: layer by layer, and expert by expert.
std::vector<std::string> keys_at_degree(const std::vector<std::string>& keys, const Value& native, int64_t degree) {
  const std::map<std::string, int64_t> counts = experts_by_layer(native);
  std::vector<std::pair<std::string, std::vector<ExpertKey>>> layers;
  for (const std::string& text : keys) {
    const std::optional<ExpertKey> key = ExpertKey::of(text);
    if (!key || !counts.contains(key->layer))
      throw input_error("has '{}' in a group of experts, but that is not an expert's parameter", text);
    if (layers.empty() || layers.back().first != key->layer) layers.push_back({key->layer, {}});
    if (key->number == 0) layers.back().second.push_back(*key);
  }
  std::vector<std::string> result;
  for (const auto& [layer, of_first] : layers) {
    for (int64_t number = 0; number < counts.at(layer) / degree; ++number) {
      for (const ExpertKey& key : of_first) result.push_back(key.with_number(number));
    }
  }
  return result;
}

[[noreturn]] void refuse_other_groups() {
  throw usage_error(
      "with that --ep, the job has other optimizer groups of experts; give a checkpoint of the new job with --like");
}

}  // namespace

std::optional<ExpertKey> ExpertKey::of(const std::string& key) {
  constexpr std::string_view marker = "deepspeed_moe.experts.deepspeed_experts.";
  const size_t at = key.find(marker);
  if (at == std::string::npos) return std::nullopt;
  const size_t begin = at + marker.size();
  const size_t end = std::min(key.find('.', begin), key.size());
  const std::optional<int64_t> number = parse_count(key.substr(begin, end - begin));
  if (!number || *number > INT32_MAX) return std::nullopt;
  return ExpertKey{key.substr(0, begin), *number, key.substr(end)};
}

bool has_data_first(const Value& native) {
  return native.at("model_file").get("ds_config").get("use_data_before_expert_parallelism") == true;
}

ExpertTensors expert_tensors(const Checkpoint& checkpoint, const Value& native) {
  const std::vector<std::string> layers = native.at("expert_layers").as_texts();
  const std::map<std::string, int64_t> counts = experts_by_layer(native);
  ExpertTensors tensors;
  for (const std::string& layer : layers)
    tensors.emplace_back(std::clamp<int64_t>(counts.at(layer), 0, std::ssize(checkpoint.main().tensors)));
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const std::optional<ExpertKey> key = ExpertKey::of(tensor.name);
    const size_t layer = key ? std::ranges::find(layers, key->layer) - layers.begin() : layers.size();
    if (key && layer < layers.size() && key->number < std::ssize(tensors[layer]))
      tensors[layer][key->number].push_back(&tensor);
  }
  return tensors;
}

Value with_new_degree(const Value& native, const Checkpoint& checkpoint, const Target& target) {
  Dims degrees = native.at("degrees").as_dims();
  const std::optional<int64_t> asked = target.count(ep_setting.name);
  Value groups = native.at("groups").shallow_copy();
  std::optional<int64_t> old;
  const TensorIndex model(checkpoint.main().tensors);
  for (size_t g = 0; asked && g < degrees.size(); ++g) {
    const std::vector<std::string> keys = groups.item(g).as_texts();
    if (keys.empty() || !ExpertKey::of(keys.front())) continue;
    if (old.value_or(degrees[g]) != degrees[g]) refuse_other_groups();
    old = degrees[g];
    if (degrees[g] == *asked) continue;
    for (const auto& layer : experts_by_layer(native))
      require_degree(ep_setting.name, *asked, layer.second, fmt::format("the {} experts", layer.second),
                     [&](int64_t degree) { return layer.second % degree == 0; });
    if (keys_at_degree(keys, native, degrees[g]) != keys) refuse_other_groups();
    const std::vector<std::string> changed = keys_at_degree(keys, native, degrees[g] = *asked);
    int64_t count = 0;
    for (const std::string& key : changed) count += model.find(key) == nullptr ? 0 : model.find(key)->count();
    const std::vector<ParameterGroup>& all = checkpoint.main().optimizer().groups;
    const auto is_like_it = [&](const ParameterGroup& other) { return other.options == all.at(g).options; };
    if (count > largest_group || std::ranges::count_if(all, is_like_it) > 1) refuse_other_groups();
    groups.set_item(g, Value::list_of(changed));
  }
  for (const int64_t degree : degrees) {
    if (degree < 1 || target.shards % degree != 0)
      throw usage_error("the expert-parallel size {} does not divide {}; give the new job's with --ep", degree,
                        counted(target.shards, "rank"));
  }
  return with_part(with_part(native, {"groups"}, groups), {"degrees"}, Value::list_of(degrees));
}

ExpertPlace::ExpertPlace(const Value& native, int64_t degree, int64_t world, int64_t rank)
    : set(has_data_first(native) ? rank / (world / degree) : rank % degree),
      position(has_data_first(native) ? rank % (world / degree) : rank / degree) {}

std::vector<std::string> names_in_set(const std::vector<std::string>& keys, const Value& native, int64_t degree,
                                      int64_t set) {
  std::map<std::string, int64_t> counts = set == 0 ? std::map<std::string, int64_t>() : experts_by_layer(native);
  std::vector<std::string> names;
  for (const std::string& text : keys) {
    const std::optional<ExpertKey> key = set == 0 ? std::nullopt : ExpertKey::of(text);
    names.push_back(without_wrappers(key ? key->with_number(key->number + set * (counts[key->layer] / degree)) : text));
  }
  return names;
}

}  // namespace reshard::zero
