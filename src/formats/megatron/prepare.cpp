#include <algorithm>

#include "family/megatron_halves.hpp"
#include "family/translation.hpp"
#include "formats/megatron/groups.hpp"
#include "formats/megatron/masters.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/nemo.hpp"
#include "formats/megatron/new_args.hpp"
#include "formats/megatron/towers.hpp"
#include "formats/megatron/vocabulary.hpp"
#include "pytorch/dropped.hpp"

namespace reshard::megatron {
namespace {

/// For a checkpoint that had no `args` of Megatron's.
void adopt(Checkpoint& checkpoint, const Value& args) {
  if (checkpoint.native.get("format") != format_name) {
    note_dropped_entries(checkpoint.notes, "another framework's state", checkpoint.state);
    checkpoint.drop_state();
    checkpoint.native = Value::dict({{"format", format_name},
                                     {"version", native_version},
                                     {"layout", "dist"},
                                     {"release", checkpoint.main().optimizer().empty()},
                                     {"optimizer", "distributed"}});
  }
  checkpoint.native.set("args", args);
}

void prepare_optimizer(Checkpoint& checkpoint, Args& args, const Value& layout, Catalog& catalog) {
  const bool has_optimizer = !checkpoint.main().optimizer().empty();
  args.all.set("no_save_optim", has_optimizer ? Value() : Value(true));
  const auto is_megatrons = [](const ParameterGroup& group) { return group.options.has("wd_mult"); };
  if (has_optimizer && std::ranges::none_of(checkpoint.main().optimizer().groups, is_megatrons)) regroup(checkpoint);
  if (has_optimizer && layout != "nemo" && !checkpoint.state.has("opt_param_scheduler") &&
      !checkpoint.state.has("lr_scheduler"))
    checkpoint.notes.remark(
        "there is no 'opt_param_scheduler', without which Megatron's training script loads no optimizer");
  note_dropped_entries(checkpoint.notes, "optimizer state that is not a tensor",
                       checkpoint.main().optimizer().other_slots);
  const JobGroups groups(checkpoint, Grid(args), catalog);
  if (has_optimizer) args.all.set("use_distributed_optimizer", groups.is_distributed);
  if (layout != "fsdp")
    return demote_masters(checkpoint, has_optimizer && groups.has_masters, layout == "dist-flat", catalog);
  if (Grid(args).pp > 1) throw usage_error("--layout fsdp has no pipeline stages; add --pp 1");
  if (has_optimizer && !groups.is_distributed)
    throw usage_error("--layout fsdp is for the distributed optimizer, which is not there; use --layout dist");
}

/// An import has a GPT's names, and its `args` say which class its family has in Megatron-Bridge.
void set_model_class(Checkpoint& checkpoint, const Target& target, const Value& layout) {
  const bool is_hybrid = family::has_tensor(checkpoint, family::megatron_hybrid_norm);
  Value args = Args::of(checkpoint).all;
  const bool is_usually = is_hybrid || (!target.model_settings.is_none() && Args{args}.is_hybrid());
  const bool is_wanted = choice(target, "model-class", {"gpt", "hybrid"}, is_usually ? "hybrid" : "gpt") == "hybrid";
  if (is_wanted == is_hybrid && is_wanted == is_usually) return;
  if (is_hybrid && !family::has_half_layers(checkpoint))
    throw usage_error("--model-class gpt needs an MLP after each attention, but the layers are {}",
                      family::letters_of_layers(checkpoint));
  if (std::ranges::any_of(checkpoint.main().tensors, is_of_tower, &Tensor::name) &&
      args.get("linear_attention_freq").is_none() && !is_usually)
    throw usage_error(
        "--model-class cannot change for this model with a vision tower, which Megatron-Bridge builds as a GPT");
  if (layout == "nemo")
    throw usage_error("--model-class would contradict NeMo's folder 'context'; add --layout dist, which drops it");
  if (is_wanted) {
    args = family::split_into_half_layers(checkpoint, args);
  } else {
    args = is_hybrid ? family::join_half_layers(checkpoint, args) : args.without({"is_hybrid_model"});
  }
  if (checkpoint.native.has("run_config"))
    checkpoint.notes.dropped("run_config.yaml, which describes the other class of model; the output has args instead");
  checkpoint.native = checkpoint.native.without({"numbered_layers", "run_config", "has_args"});
  checkpoint.native.set("args", args);
}

void check_layout(const Checkpoint& checkpoint, const Args& args, const Value& layout) {
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  if ((layout == "legacy" || layout == "fsdp") && std::ranges::any_of(model, is_of_tower, &Tensor::name))
    throw usage_error("--layout {} is unsupported for a model with a vision tower; use --layout dist",
                      layout.as_text());
  if (layout == "fsdp" && args.is_hybrid() && Grid(args).tp > 1)
    throw usage_error("--layout fsdp is unsupported for a hybrid model with tensor parallelism; add --tp 1");
}

/// Megatron itself restores it only on the same grid. With experts, the two layouts count through different ranks.
void prepare_rng(Checkpoint& checkpoint, Args& args, const Value& layout) {
  const bool is_legacy = layout == "legacy";
  const Grid grid(args);
  const Value shape = checkpoint.native.get("rng_shape");
  const bool is_kept = layout != "fsdp" && shape.is_sequence() &&
                       count_of(shape.as_dims()) == std::ssize(checkpoint.shard_state) &&
                       grid == Grid(Args::of(checkpoint)) &&
                       (grid.ep == 1 || is_legacy == (checkpoint.native.get("layout") == "legacy")) &&
                       (!is_legacy || std::ssize(checkpoint.shard_state) == grid.size()) &&
                       checkpoint.shard_state.front().has("rng_state");
  if (is_kept) return;
  if (!checkpoint.shard_state.empty())
    checkpoint.notes.dropped("the RNG state, which belongs to the old ranks{}",
                             is_legacy || layout == "fsdp" ? "; start the job with --no-load-rng" : "");
  checkpoint.shard_state.clear();
  args.all.set("no_save_rng", true);
}

}  // namespace

void prepare(Checkpoint& checkpoint, const Target& target, const Selection& /*selection*/) {
  checkpoint.native = checkpoint.native.shallow_copy();
  std::optional<int64_t> vocabulary = target.count("vocab-size");
  if (!target.model_settings.is_none()) {
    adopt(checkpoint, target.model_settings);
    vocabulary = vocabulary.value_or(Args::of(checkpoint).count("vocab_size"));
  }
  const Value layout =
      choice(target, "layout", {"legacy", "dist", "dist-flat", "fsdp", "nemo"}, checkpoint.native.at("layout"));
  set_model_class(checkpoint, target, layout);
  const Args old = Args::of(checkpoint);
  Args args = new_args(checkpoint, target, layout == "legacy");
  if (target.shards != checkpoint.shards && target.shards != Grid(args).size() && target.shards != Grid(old).size())
    throw usage_error(
        "Megatron's checkpoints load at any data-parallel size; in place of --shards, give --tp, --pp and --ep");

  check_layout(checkpoint, args, layout);
  prepare_nemo_context(checkpoint, layout);
  for (const char* key : {"moe_mlp_glu_interleave_size", "moe_shared_expert_glu_interleave_size"}) {
    if (old.get(key).is_integer() && (Grid(args).tp != Grid(old).tp || Grid(args).etp != Grid(old).etp))
      throw input_error(
          "has the setting '{}', with which another tensor-parallel size is unsupported; --pp and --ep can change",
          key);
  }
  const int64_t rows = family::vocabulary_rows(checkpoint);
  if (vocabulary > rows)
    throw usage_error("expected a vocabulary of at most the {} rows of the embedding, found {}", rows,
                      vocabulary.value_or(0));
  const std::optional<int64_t> recorded = family::true_vocabulary(old.all, rows);
  if (vocabulary && vocabulary < recorded)
    throw usage_error("--vocab-size would cut tokens off: the job had {}", recorded.value_or(0));
  if (vocabulary && !recorded) args.all.set("vocab_size", *vocabulary);
  const int64_t padded =
      padded_vocabulary(old, rows, vocabulary ? vocabulary : recorded, Grid(args).tp, checkpoint.notes);
  family::set_vocabulary_rows(checkpoint, padded, target.catalog);
  args.all.set("padded_vocab_size", padded);

  for (const char* key : sample_counters) {
    if (checkpoint.state.has(key)) args.all.set(key, checkpoint.state.at(key));
    checkpoint.state = checkpoint.state.without({key});
  }
  if (args.has_fused_norms() != old.has_fused_norms()) {
    if (old.has_fused_norms() && (args.is_hybrid() || !args.get("linear_attention_freq").is_none() ||
                                  std::ranges::any_of(checkpoint.main().tensors, is_of_tower, &Tensor::name)))
      throw usage_error(
          "--transformer-impl local is unsupported for a hybrid model or one with a vision tower, which Megatron "
          "builds "
          "of Transformer Engine's layers");
    if (!old.get("fp8").is_none()) checkpoint.notes.dropped("the FP8 scales, which local layers do not have");
    checkpoint.main().extras = Value::dict();
  }
  prepare_optimizer(checkpoint, args, layout, target.catalog);
  prepare_rng(checkpoint, args, layout);
  if (layout == "fsdp" || old.is_set("use_megatron_fsdp")) args.all.set("use_megatron_fsdp", layout == "fsdp");
  if (layout == "fsdp") args.all.set("ckpt_format", "fsdp_dtensor");
  if (layout == "legacy") checkpoint.native = checkpoint.native.without({"has_args"});
  if (layout != "legacy") args.all.set("dist_ckpt_optim_fully_reshardable", layout == "dist" || layout == "nemo");
  checkpoint.native.set("args", args.all);
  checkpoint.native.set("layout", layout);
}

}  // namespace reshard::megatron
