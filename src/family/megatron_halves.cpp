#include "family/megatron_halves.hpp"

#include <map>

#include "base/text.hpp"
#include "family/key_map.hpp"
#include "family/megatron.hpp"
#include "family/megatron_facts.hpp"
#include "family/translation.hpp"
#include "transform/naming.hpp"

namespace reshard::family {
namespace {

constexpr std::string_view gpt_norm = "decoder.final_layernorm.";
constexpr std::string_view hybrid_norm = "decoder.final_norm.";

int64_t half_of(const std::string& rest) { return rest.starts_with("mlp.") || rest.starts_with("pre_mlp_") ? 1 : 0; }

/// For each `step`th layer, whether it has that letter.
Value flags_of(const std::string& letters, char letter, size_t first, size_t step) {
  Value flags = Value::list();
  for (size_t at = first; at < letters.size(); at += step) flags.push_back(letters[at] == letter ? 1 : 0);
  return flags;
}

Value args_with_layers(const Value& args, const std::string& letters, bool is_hybrid) {
  const size_t step = is_hybrid ? 1 : 2;
  Value changed = with_entries(args, {{"num_layers", letters.size() / step}, {"is_hybrid_model", is_hybrid}});
  for (const char* key :
       {"hybrid_layer_pattern", "hybrid_override_pattern", "mtp_hybrid_override_pattern", "hybrid_stack_spec",
        "pipeline_model_parallel_layout", "decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers",
        "account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split"}) {
    if (is_set(changed.get(key))) changed.set(key, args.at(key) == true ? Value(false) : Value());
  }
  if (contains(letters, "G")) changed.set("linear_attention_freq", flags_of(letters, 'G', 0, step));
  if (contains(letters, "E")) {
    const bool has_only_experts = !is_hybrid && !contains(letters, "-");
    changed.set("moe_layer_freq", has_only_experts ? Value(1) : flags_of(letters, 'E', step - 1, step));
  }
  return changed;
}

}  // namespace

std::string letters_of_layers(const Checkpoint& checkpoint, const char* stack) {
  std::map<int64_t, char> by_layer;
  for (const auto& [rest, letter] : {std::pair("mixer.A_log", 'M'),
                                     {"self_attention.linear_proj.weight", '*'},
                                     {"self_attention.A_log", 'G'},
                                     {"mlp.linear_fc2.weight", '-'},
                                     {"mlp.router.weight", 'E'}}) {
    for (const int64_t layer : layers_with(checkpoint, rest, stack)) by_layer[layer] = letter;
  }
  std::string letters;
  for (const auto& [layer, letter] : by_layer) letters += layer == std::ssize(letters) ? letter : '?';
  return letters;
}

bool has_half_layers(const Checkpoint& checkpoint) {
  if (!has_tensor(checkpoint, megatron_hybrid_norm)) return false;
  const auto are_pairs = [](const std::string& letters) {
    for (size_t at = 0; at < letters.size(); at += 2) {
      if (!matches_glob("[G*][E-]", letters.substr(at, 2))) return false;
    }
    return true;
  };
  const std::string of_mtp = letters_of_layers(checkpoint, megatron_hybrid_mtp);
  return are_pairs(letters_of_layers(checkpoint)) && of_mtp.size() <= 2 && are_pairs(of_mtp);
}

Value join_half_layers(Checkpoint& checkpoint, const Value& args) {
  const std::string letters = letters_of_layers(checkpoint);
  const Pattern layer("decoder.layers.{layer}.*");
  const Pattern of_mtp("mtp.layers.{depth}.mtp_model_layer.layers.{layer}.*");
  change_names(checkpoint, [&](const std::string& name) -> std::optional<std::string> {
    if (std::optional<Captures> found = layer.match(name)) {
      found->numbers.at("layer") /= 2;
      return layer.fill(*found);
    }
    if (const auto found = of_mtp.match(name))
      return fmt::format("mtp.layers.{}.mtp_model_layer.{}", found->numbers.at("depth"), found->stars.front());
    if (name == "output_layer._extra_state") return std::nullopt;
    return replace_all(name, hybrid_norm, gpt_norm);
  });
  return args_with_layers(args, letters, false);
}

Value split_into_half_layers(Checkpoint& checkpoint, const Value& args) {
  const Pattern layer("decoder.layers.{layer}.*");
  const Pattern of_mtp("mtp.layers.{depth}.mtp_model_layer.*");
  change_names(checkpoint, [&](const std::string& name) {
    if (std::optional<Captures> found = layer.match(name)) {
      found->numbers.at("layer") = checked_multiply(found->numbers.at("layer"), 2) + half_of(found->stars.front());
      return layer.fill(*found);
    }
    if (std::optional<Captures> found = of_mtp.match(name)) {
      found->stars.front().insert(0, fmt::format("layers.{}.", half_of(found->stars.front())));
      return of_mtp.fill(*found);
    }
    return replace_all(name, gpt_norm, hybrid_norm);
  });
  std::string pattern = letters_of_layers(checkpoint);
  Value changed = args_with_layers(args, pattern, true);
  const std::string depth = "/" + letters_of_layers(checkpoint, megatron_hybrid_mtp);
  for (size_t left = layers_with(checkpoint, "eh_proj.weight", "mtp").size(); left > 0; --left) pattern += depth;
  changed.set("hybrid_layer_pattern", pattern);
  return changed;
}

}  // namespace reshard::family
