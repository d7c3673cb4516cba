/// peft's adapters: the names that they have in a job and in their own folder, and their config.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard {

inline constexpr const char* adapter_config_name = "adapter_config.json";
inline constexpr const char* adapter_weights_name = "adapter_model.safetensors";
/// What all the saved names of an adapter start with.
inline constexpr std::string_view peft_prefix = "base_model.model.";

struct Adapter {
  Value config;
  std::vector<Tensor> tensors;  ///< Under the names that peft saves.
  std::vector<Tensor> base;     ///< The frozen model under its own names, if it was saved too.
};

[[nodiscard]] bool has_lora(const Part& part);
/// Whether the frozen weights of the adapted layers were saved along with the adapter.
[[nodiscard]] bool has_frozen_base(const Part& part);

/// The config is the checkpoint's adapter_config.json, or is made from what verl has recorded. `name` chooses among
/// several adapters.
[[nodiscard]] Adapter adapter_in(const Checkpoint& checkpoint, const Catalog& catalog, const std::string& name = "");

/// Whether the config makes a copy of the module that has this tensor, so that a tie to it no longer holds.
[[nodiscard]] bool is_in_saved_module(const Value& config, const std::string& name);

/// One adapted module. It points into its adapter.
struct LoraModule {
  std::string name;  ///< As the base model has it in memory.
  const Tensor* a = nullptr;
  const Tensor* b = nullptr;
  const Tensor* bias = nullptr;
  const Tensor* magnitudes = nullptr;
  bool is_embedding = false;
  double scale = 0;

  /// One of `target_parameters`, such as a stack of experts.
  struct Parameter {
    std::string name;
    double rank;
    double scale;
  };
  /// If it adapts such a parameter and not the module: those that it may be, since the names do not tell.
  std::vector<Parameter> candidates;
};

struct Lora {
  std::vector<LoraModule> modules;
  std::vector<Tensor> replacements;  ///< All its other tensors, under the names of the base.
};

/// What in the config makes the adapter more than LoRA or DoRA on an unchanged base. Empty if nothing does.
[[nodiscard]] std::string unknown_arithmetic_in(const Value& config);

/// Throws if the tensors contradict the config.
[[nodiscard]] Lora lora_of(const Adapter& adapter);

}  // namespace reshard
