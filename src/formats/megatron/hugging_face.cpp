#include "formats/megatron/hugging_face.hpp"

#include <algorithm>

#include "codec/json.hpp"
#include "formats/hf/config.hpp"
#include "formats/hf/hf.hpp"
#include "formats/megatron/hf_config.hpp"
#include "formats/megatron/names.hpp"
#include "formats/megatron/vocabulary.hpp"
#include "pytorch/side_files.hpp"
#include "transform/naming.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::megatron {
namespace {

constexpr const char* rule_set = "megatron-hf";

Value config_for(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Args args = Args::of(checkpoint);
  Value given = hf::config_of(checkpoint, catalog);
  if (args.all.empty()) return given;
  if (const auto setting = setting_unknown_to_transformers(args)) {
    if (is_lenient) return {};
    throw input_error(
        "has the setting '{}', which transformers' Llama, Mistral, Mixtral and Qwen lack; --to safetensors keeps "
        "Megatron's names",
        *setting);
  }
  const int64_t rows = vocabulary_rows(checkpoint);
  const std::optional<int64_t> vocabulary = true_vocabulary(args, rows);
  Value made = config_from(args, checkpoint, vocabulary.value_or(rows));
  if (given.is_none()) {
    set_side_text(checkpoint, catalog, std::string(hf::config_name), to_json(made) + "\n");
    checkpoint.notes.remark(
        "{} is made from the job's args, which name no special tokens; --config takes a folder with the tokenizer",
        hf::config_name);
    if (!vocabulary)
      checkpoint.notes.guessed("the files do not record the size of the vocabulary, so its padding stays");
    return made;
  }
  std::optional<std::string> fault = disagreement(given, made);
  if (const Value size = given.get("vocab_size"); size.is_integer() && size.as_integer() < vocabulary)
    fault = fmt::format("vocab_size is {}, but the job had {}", size.as_integer(), vocabulary.value_or(0));
  if (fault && !is_lenient)
    throw input_error("contradicts {}: {}; mend that file, or remove it to have one made from the job's args",
                      hf::config_name, *fault);
  if (fault) checkpoint.notes.unchecked("in {}, {}", hf::config_name, *fault);
  // The rows of queries, keys and values lie as the job had them, whatever the config says.
  for (const char* key : {"num_attention_heads", "num_key_value_heads"}) given.set(key, made.at(key));
  return given;
}

}  // namespace

void translate_for_transformers(Checkpoint& checkpoint, Catalog& catalog, bool is_lenient) {
  const Value config = config_for(checkpoint, catalog, is_lenient);
  if (config.is_none()) return;
  const int64_t rows = vocabulary_rows(checkpoint);
  set_vocabulary_rows(checkpoint, std::min(Args{config}.count("vocab_size", rows), rows), catalog);
  change_names(checkpoint,
               [](const std::string& name) { return is_extra_state(name) ? std::nullopt : std::optional(name); });
  translate(checkpoint, Rules(config).add(rule_set), Direction::forward, catalog);
  checkpoint.notes.remark("the tensors are renamed for transformers by the built-in rules '{}'", rule_set);
}

Args translate_from_transformers(Checkpoint& checkpoint, const Catalog& catalog) {
  const Value config = hf::needed_config(checkpoint, catalog, "megatron");
  if (!has_megatron_names(checkpoint)) {
    hf::prepare_for_rules(checkpoint, config);
    translate(checkpoint, Rules(config).add(rule_set), Direction::backward, catalog);
    checkpoint.notes.remark("the tensors are renamed for Megatron by the built-in rules '{}'", rule_set);
  }
  const Args args = args_from(config, checkpoint);
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (tensor.name.starts_with("model.") || tensor.name.starts_with("score."))
      throw input_error("has '{}', for which Megatron's GPT has no place; leave it out with --exclude", tensor.name);
  }
  return args;
}

}  // namespace reshard::megatron
