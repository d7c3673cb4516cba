/// What a LoRA's config says of its tensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <regex>

#include "base/text.hpp"
#include "pytorch/adapter.hpp"

namespace reshard {
namespace {

/// The keys that are implemented, or that do not bear on the merged model. Any other must be unset.
constexpr std::array understood_keys{"alpha_pattern",
                                     "auto_mapping",
                                     "base_model_name_or_path",
                                     "bias",
                                     "eva_config",
                                     "exclude_modules",
                                     "fan_in_fan_out",
                                     "inference_mode",
                                     "init_lora_weights",
                                     "layers_pattern",
                                     "layers_to_transform",
                                     "lora_alpha",
                                     "lora_bias",
                                     "lora_dropout",
                                     "megatron_core",
                                     "modules_to_save",
                                     "peft_type",
                                     "peft_version",
                                     "qalora_group_size",
                                     "r",
                                     "rank_pattern",
                                     "revision",
                                     "runtime_config",
                                     "target_modules",
                                     "task_type",
                                     "use_dora",
                                     "use_rslora"};

/// These ways to start leave the base as it is.
constexpr std::array harmless_starts{"gaussian", "eva", "orthogonal", "mica", "nora"};

/// One of Python's regular expressions, to match whole names.
class ModulePattern {
 public:
  /// Nothing if it uses syntax that only Python has.
  static std::optional<ModulePattern> of(const std::string& text) {
    ModulePattern pattern;
    pattern.text_ = text;
    if (text.find_first_of("\\^$|?*+()[]{}") == std::string::npos) return pattern;
    if (text.size() > longest || contains(text, "\\A") || contains(text, "\\Z")) return std::nullopt;
    try {
      pattern.regex_.emplace(text, std::regex::ECMAScript | std::regex_constants::__polynomial);
    } catch (const std::regex_error&) {
      return std::nullopt;
    }
    return pattern;
  }

  [[nodiscard]] bool matches(std::string_view name) const {
    if (regex_) return std::regex_match(name.begin(), name.end(), *regex_);
    return std::ranges::equal(text_, name, [](char wanted, char found) { return wanted == found || wanted == '.'; });
  }

 private:
  static constexpr size_t longest = 4096;

  std::string text_;
  std::optional<std::regex> regex_;
};

/// A number that the config gives for all modules, and by patterns for some.
class ModuleSetting {
 public:
  ModuleSetting(const Value& config, const char* key, const char* patterns_key) : usual_(number(config.get(key), key)) {
    if (config.get(patterns_key).is_none()) return;
    for (const auto& [text, value] : config.at(patterns_key).entries()) {
      std::optional<ModulePattern> pattern = ModulePattern::of(text.as_text());
      if (!pattern) throw input_error("has the {} {}, whose syntax is unsupported", patterns_key, describe(text));
      patterns_.emplace_back(std::move(*pattern), number(value, patterns_key));
    }
  }

  /// The first pattern counts that matches the name, or all that follows a dot in it.
  [[nodiscard]] double of(std::string_view module) const {
    for (const auto& [pattern, value] : patterns_) {
      for (std::string_view rest = module;; rest.remove_prefix(rest.find('.') + 1)) {
        if (pattern.matches(rest)) return value;
        if (!contains(rest, ".")) break;
      }
    }
    return usual_;
  }

 private:
  static double number(const Value& value, const char* key) {
    if (!value.is_number()) throw input_error("expected a number for {}, found {}", key, describe(value));
    return value.as_number();
  }

  double usual_;
  std::vector<std::pair<ModulePattern, double>> patterns_;
};

bool is_switched_on(const Value& config, const char* key) {
  const Value value = config.get(key);
  if (!value.is_none() && value.kind() != Value::Kind::boolean)
    throw input_error("expected true or false for {} in {}, found {}", key, adapter_config_name, describe(value));
  return value == true;
}

/// peft passes over the tensors of any other module.
void check_targets(const Value& targets, const std::vector<LoraModule>& modules) {
  const auto pattern =
      targets.is_text() && targets != "all-linear" ? ModulePattern::of(targets.as_text()) : std::nullopt;
  const std::vector<std::string> names = targets.is_sequence() ? targets.as_texts() : std::vector<std::string>();
  for (const LoraModule& module : modules) {
    const auto is_it = [&](const std::string& name) {
      return module.name == name || module.name.ends_with("." + name);
    };
    if (pattern ? !pattern->matches(module.name) : targets.is_sequence() && std::ranges::none_of(names, is_it))
      throw input_error("has an adapter for '{}', which the target_modules of {} leave out; is that file this job's?",
                        module.name, adapter_config_name);
  }
}

void check_module(const LoraModule& module, double rank, const Value& config) {
  const auto expect = [&](const Tensor* tensor, bool is_wanted, const char* part, const char* reason) {
    if ((tensor != nullptr) != is_wanted)
      throw input_error("has {} {} for '{}', {}", is_wanted ? "no" : "a", part, module.name, reason);
    if (tensor != nullptr && !is_castable(tensor->dtype))
      throw input_error("expected floating values for '{}', found {}", tensor->name, name_of(tensor->dtype));
  };
  expect(module.a, true, "lora_A", "so the adapter is not whole");
  expect(module.b, true, "lora_B", "so the adapter is not whole");
  expect(module.magnitudes, is_switched_on(config, "use_dora"), "lora_magnitude_vector", "which contradicts use_dora");
  expect(module.bias, is_switched_on(config, "lora_bias"), "lora_B.bias", "which contradicts lora_bias");
  for (const auto& [tensor, axis] : {std::pair(module.a, 0), {module.b, 1}}) {
    if (tensor->shape.size() < 2 || tensor->count() == 0 || static_cast<double>(tensor->shape[axis]) != rank)
      throw input_error("has '{}' of shape {}, but the adapter's config gives the rank {}; is that this job's?",
                        tensor->name, to_string(tensor->shape), rank);
  }
}

}  // namespace

bool is_in_saved_module(const Value& config, const std::string& name) {
  const Value saved = config.get("modules_to_save");
  return saved.is_sequence() &&
         std::ranges::any_of(saved.as_texts(), [&](const std::string& module) { return contains(name, module + "."); });
}

std::string unknown_arithmetic_in(const Value& config) {
  if (config.get("peft_type") != "LORA") return "the peft_type " + describe(config.get("peft_type"));
  const Value start = config.get("init_lora_weights");
  if (start.is_text() && std::ranges::count(harmless_starts, start.as_text()) == 0)
    return fmt::format("init_lora_weights {}, which changes the base before the training", describe(start));
  for (const auto& [key, value] : config.entries()) {
    // Unsloth marks its adapters.
    const bool is_unset = value == false || value.empty() || key.as_text().starts_with("unsloth_");
    if (!is_unset && std::ranges::count(understood_keys, key.as_text()) == 0) return key.as_text();
  }
  return "";
}

Lora lora_of(const Adapter& adapter) {
  static const std::map<std::string_view, const Tensor * LoraModule::*> parts{
      {".lora_A.weight", &LoraModule::a},    {".lora_B.weight", &LoraModule::b},
      {".lora_embedding_A", &LoraModule::a}, {".lora_embedding_B", &LoraModule::b},
      {".lora_B.bias", &LoraModule::bias},   {".lora_magnitude_vector", &LoraModule::magnitudes}};
  Lora lora;
  std::map<std::string, LoraModule> modules;
  for (const Tensor& tensor : adapter.tensors) {
    const std::string name = tensor.name.substr(peft_prefix.size());
    const size_t end = std::min(name.rfind(".lora_"), name.size());
    if (const auto part = parts.find(std::string_view(name).substr(end)); part != parts.end()) {
      LoraModule& module = modules[name.substr(0, end)];
      module.*part->second = &tensor;
      module.is_embedding = module.is_embedding || contains(part->first, "embedding");
    } else {
      lora.replacements.emplace_back(tensor).name = replace_all(name, ".base_layer.", ".");
    }
  }
  const Value& config = adapter.config;
  const auto [ranks, alphas] = blame(adapter_config_name, [&] {
    return std::pair(ModuleSetting(config, "r", "rank_pattern"), ModuleSetting(config, "lora_alpha", "alpha_pattern"));
  });
  for (auto& [name, module] : modules) {
    module.name = name;
    const double rank = ranks.of(name);
    check_module(module, rank, config);
    module.scale = alphas.of(name) / (is_switched_on(config, "use_rslora") ? std::sqrt(rank) : rank);
    lora.modules.push_back(module);
  }
  check_targets(config.get("target_modules"), lora.modules);
  return lora;
}

}  // namespace reshard
