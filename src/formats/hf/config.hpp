/// What `config.json` says about a model's tensors. transformers checks little of it: a tensor that it does not find
/// is initialised at random.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::hf {

/// None if the checkpoint has no config.
[[nodiscard]] Value config_of(const Checkpoint& checkpoint, const Catalog& catalog);
/// Throws a usage error if there is none, which `format` needs.
[[nodiscard]] Value needed_config(const Checkpoint& checkpoint, const Catalog& catalog, std::string_view format);
/// The config.json that lies in the source, or None.
[[nodiscard]] Value config_in(Source& source);

/// Whether the config names a class with a language-model head; nothing if it names no class.
[[nodiscard]] std::optional<bool> has_language_head(const Value& config);

/// These take the keys of transformers 4 or 5, and the defaults of the Llama-like families.
[[nodiscard]] double norm_epsilon_of(const Value& config);
[[nodiscard]] double rope_theta_of(const Value& config);
/// None, or a dict of `rope_type` and its numbers, which is equal for equal scalings.
[[nodiscard]] Value rope_scaling_of(const Value& config);
[[nodiscard]] Value llama3_scaling(double factor);

struct Tie {
  std::string embedding;
  std::string other;
};

/// The names under which transformers will put the model's input embedding, beside its own.
[[nodiscard]] std::vector<Tie> ties_of(const Value& config, const TensorIndex& model);

/// The ways in which the tensors contradict the config. Says in `notes` if it cannot check all names and shapes.
[[nodiscard]] std::vector<std::string> contradictions(const Value& config, const std::vector<Tensor>& model,
                                                      Notes& notes);

/// Before rules take a model out of transformers' names: drops the buffers that it ignores, settles the training dtype
/// and the tie, and throws if the tensors contradict the config.
void prepare_for_rules(Checkpoint& checkpoint, const Value& config);

}  // namespace reshard::hf
