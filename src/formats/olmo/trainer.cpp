#include "formats/olmo/trainer.hpp"

#include "codec/yaml.hpp"
#include "pytorch/side_files.hpp"

namespace reshard::olmo {

void take_config(Source& source, Checkpoint& checkpoint) {
  const SourceFile* file = source.find("config.yaml");
  if (file == nullptr) return;
  add_side_file(checkpoint, source, *file, file->name);
  try {
    const Value precision =
        parse_yaml(checkpoint.side_text(file->name, source.catalog()).value_or("")).get("precision");
    if (precision == "amp_bf16") checkpoint.training_dtype = DType::bfloat16;
    if (precision == "amp_fp16") checkpoint.training_dtype = DType::float16;
  } catch (const Error& error) {
    checkpoint.notes.unchecked("config.yaml is copied, but was not understood: {}", error.problem());
  }
}

Value take_trainer_files(Source& source, Checkpoint& checkpoint, PresentShards* present) {
  const RankedName name{"train/rank", ".pt"};
  if (files_named(source, name).empty()) return {};
  const auto split = [](const Value& root) { return ShardSplit{Value(), Value::dict({{"state", root}})}; };
  const SourceFiles files =
      present != nullptr ? present->files_of(source, name, present->world()) : files_of_all_ranks(source, name);
  const ShardSet shards(source, read_shard_archives(source, files, split), split);
  const Value first = shards.own(0).at("state");
  if (first.get("world_size").is_integer() && (present == nullptr || first.at("world_size") != present->world()))
    std::ignore = files_of_all_ranks(source, name, first.at("world_size").as_integer());
  shards.take_state(checkpoint, "state");
  checkpoint.shards = static_cast<int>(shards.size());
  Value keys = Value::list();
  for (const auto& entry : first.entries()) keys.push_back(entry.first);
  return Value::dict({{"prefix", name.prefix}, {"suffix", name.suffix}, {"count", shards.size()}, {"keys", keys}});
}

Value trainer_state(const Checkpoint& checkpoint, Notes& notes) {
  Value state = checkpoint.state.without({"rng", "model", "optim"});
  if (!state.has("global_step") && checkpoint.step) {
    state.set("global_step", *checkpoint.step);
    notes.remark("the source has no state of OLMo's trainer, which will work out its place in the data from step {}",
                 *checkpoint.step);
  }
  for (const char* key : {"checkpoints", "unsharded_checkpoints"}) {
    if (state.has("global_step") && !state.has(key)) state.set(key, Value::list());
  }
  return state;
}

Value optimizer_state(const StateDictWriter& writer, const Value& keys) {
  Value state_dict = writer.optimizer(keys);
  for (size_t i = 0; i < writer.checkpoint.main().optimizer().groups.size(); ++i) {
    Value group = state_dict.at("param_groups").item(i);
    if (!group.has("param_names"))
      group.set("param_names", Value::list_of(writer.checkpoint.main().optimizer().groups[i].parameters));
  }
  return state_dict;
}

void check_is_loadable(const Checkpoint& checkpoint) {
  if (checkpoint.main().tensors.empty())
    throw input_error("has no model, and OLMo loads no checkpoint without one; use --to torch");
  const Optimizer& optimizer = checkpoint.main().optimizer();
  if (optimizer.naming == Optimizer::Naming::ids || (!optimizer.empty() && optimizer.groups.empty())) {
    throw input_error(
        "OLMo needs the optimizer's groups and names, which are not known; use --optimizer-names or --only model");
  }
}

}  // namespace reshard::olmo
