#include "formats/megatron/new_args.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "formats/megatron/names.hpp"
#include "formats/megatron/towers.hpp"
#include "pytorch/safetensors_files.hpp"
#include "transform/rules/placement.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::megatron {
namespace {

constexpr std::array pipeline_settings{std::pair{"vpp", vpp_key}, std::pair{"first-stage-layers", first_stage_key},
                                       std::pair{"last-stage-layers", last_stage_key}};

void set_if_there(Args& args, const char* key, const Value& value) {
  if (args.all.has(key)) args.all.set(key, value);
}

/// A hybrid job takes its split from the pattern, and refuses other settings beside that.
void mark_chunks(Args& args) {
  std::string pattern = args.get(pattern_key).as_text();
  const std::vector<int64_t> counts = layers_by_chunk(args).value_or(std::vector<int64_t>());
  size_t end = 0;
  for (size_t chunk = 0; chunk + 1 < counts.size(); ++chunk) {
    end += counts[chunk];
    pattern.insert(std::min(end++, pattern.size()), "|");
  }
  args.all.set(pattern_key, pattern);
  set_if_there(args, "hybrid_override_pattern", {});
  for (const char* key : {first_stage_key, last_stage_key, "num_virtual_stages_per_pipeline_rank"})
    set_if_there(args, key, {});
}

/// A new number of stages starts from an even split, and otherwise the old split stays as far as no setting changes it.
void set_pipeline(Args& args, const Target& target) {
  const int64_t stages = target.count("pp").value_or(args.count(pp_key, 1));
  const bool is_given =
      std::ranges::any_of(pipeline_settings, [&](const auto& pair) { return target.settings.has(pair.first); });
  const bool is_new = stages != args.count(pp_key, 1);
  const Value pattern = args.get(pattern_key);
  const bool has_new_pattern = pattern.is_text() && (is_new || is_given || !contains(pattern.as_text(), "|"));
  if (has_new_pattern) args.all.set(pattern_key, replace_all(pattern.as_text(), "|", ""));
  if (is_new || is_given) {
    for (const char* key : {"pipeline_model_parallel_layout", "num_layers_per_virtual_pipeline_stage"})
      set_if_there(args, key, {});
    for (const char* key :
         {"account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split", "mtp_standalone"})
      set_if_there(args, key, false);
  }
  for (const auto& [setting, key] : pipeline_settings) {
    const std::optional<int64_t> given = target.count(setting);
    const bool is_void = !given || (*given == 1 && std::string_view(key) == vpp_key);
    if (!is_void && stages == 1) throw usage_error("--{} needs a --pp of 2 or more", setting);
    if (given || is_new) args.all.set(key, is_void ? Value() : Value(*given));
  }
  if (is_new || is_given) set_if_there(args, "num_virtual_stages_per_pipeline_rank", args.get(vpp_key));
  const int64_t layers = args.count("num_layers");
  require_degree("pp", stages, layers, fmt::format("the {} layers{}", layers, is_given ? " in that way" : ""),
                 [&](int64_t degree) {
                   args.all.set(pp_key, degree);
                   return (degree > 1 || !is_given || stages == 1) && layers_by_chunk(args).has_value();
                 });
  set_if_there(args, "transformer_pipeline_model_parallel_size", stages);
  if (has_new_pattern) mark_chunks(args);
}

void set_tensor_parallelism(Args& args, const Checkpoint& checkpoint, const Target& target, bool is_legacy) {
  const Grid old(args);
  const int64_t tp = target.count("tp").value_or(old.tp);
  const bool experts_follow = is_legacy || old.etp == old.tp;
  const Scheme scheme(args, pointers_to(checkpoint.main().tensors), target.rules);
  const int64_t heads = args.count("num_attention_heads");
  const int64_t groups = args.query_groups();
  const bool has_parallel_tower = scheme.length_of(tower_stacks.front()) != 0;
  int64_t common =
      std::gcd(heads, has_parallel_tower ? find_size("num_heads", args.get("vision_config")).value_or(0) : 0);
  const bool has_other_heads = has_parallel_tower || args.is_hybrid() || !args.get("linear_attention_freq").is_none();
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const Rule* rule = scheme.rules().find_placing(tensor.name);
    if (rule == nullptr || !rule->split.is_integer() || rule->padded ||
        (!experts_follow && Name::parse(tensor.name).expert))
      continue;
    common = std::gcd(common, find_size(rule->blocks, scheme.rules().config()).value_or(0));
    for (const Tensor& part : scheme.rules().parts_of(tensor, *rule))
      common = std::gcd(common, rule->axis() < part.shape.size() ? part.shape[rule->axis()] : 1);
  }
  require_degree(
      "tp", tp, heads,
      fmt::format("the {} heads, the {} key-value heads{} and the width of the MLPs", heads, groups,
                  has_other_heads ? ", the heads and groups of the other layers" : ""),
      [&](int64_t degree) { return common % degree == 0 && (groups % degree == 0 || degree % groups == 0); });
  args.all.set(tp_key, tp);
  if (experts_follow) set_if_there(args, etp_key, tp);
  if (args.get("tensor_parallel_num_weight_shards") == old.tp) args.all.set("tensor_parallel_num_weight_shards", tp);
  if (experts_follow && args.get("expert_tensor_parallel_num_weight_shards") == old.etp)
    args.all.set("expert_tensor_parallel_num_weight_shards", tp);
  if (tp == 1) set_if_there(args, "sequence_parallel", false);
}

void set_expert_parallelism(Args& args, const Target& target) {
  const int64_t ep = target.count("ep").value_or(args.count(ep_key, 1));
  const int64_t experts = args.count("num_experts", 0);
  require_degree("ep", ep, std::max<int64_t>(experts, 1),
                 experts == 0 ? "a model without experts" : fmt::format("the {} experts", experts),
                 [&](int64_t degree) { return std::max<int64_t>(experts, 1) % degree == 0; });
  args.all.set(ep_key, ep);
}

/// The job keeps its size if the new grid fits into that.
void set_world(Args& args) {
  if (args.get("world_size").is_none()) return;
  const Grid grid(args);
  const int64_t replica = checked_multiply(int64_t{grid.tp} * grid.pp, args.count("context_parallel_size", 1));
  const int64_t world = round_up(args.count("world_size"), std::lcm(replica, int64_t{grid.etp} * grid.ep * grid.pp));
  args.all.set("world_size", world);
  args.all.set("data_parallel_size", world / replica);
}

}  // namespace

Value choice(const Target& target, std::string_view setting, const std::vector<std::string>& choices,
             const Value& otherwise) {
  const Value* given = target.settings.find(setting);
  if (given == nullptr) return otherwise;
  if (std::ranges::find(choices, given->as_text()) != choices.end()) return *given;
  throw usage_error("--{} expects one of {}, found {}", setting, join(choices, ", "), describe(*given));
}

Args new_args(const Checkpoint& checkpoint, const Target& target, bool is_legacy) {
  Args args{Args::of(checkpoint).all.shallow_copy()};
  args.all.set("transformer_impl", choice(target, "transformer-impl", {"transformer_engine", "local"},
                                          args.has_fused_norms() ? "transformer_engine" : "local"));
  set_tensor_parallelism(args, checkpoint, target, is_legacy);
  set_pipeline(args, target);
  set_expert_parallelism(args, target);
  set_world(args);
  const bool is_grouped =
      choice(target, "grouped-gemm", {"yes", "no"}, args.is_set("moe_grouped_gemm") ? "yes" : "no") == "yes";
  args.all.set("moe_grouped_gemm", is_grouped);
  args.all.set("ckpt_format", is_legacy ? "torch" : "torch_dist");
  args.all.set("use_dist_ckpt", !is_legacy);
  return args;
}

}  // namespace reshard::megatron
