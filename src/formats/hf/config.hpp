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
/// The config.json that lies in the source, or None.
[[nodiscard]] Value config_in(Source& source);

/// Whether the config names a class with a language-model head; nothing if it names no class.
[[nodiscard]] std::optional<bool> has_language_head(const Value& config);

struct Tie {
  std::string embedding;
  std::string other;
};

/// The names under which transformers will put the model's input embedding, beside its own.
[[nodiscard]] std::vector<Tie> ties_of(const Value& config, const TensorIndex& model);

/// The ways in which the tensors contradict the config. Says in `notes` if it cannot check all names and shapes.
[[nodiscard]] std::vector<std::string> contradictions(const Value& config, const std::vector<Tensor>& model,
                                                      Notes& notes);

}  // namespace reshard::hf
