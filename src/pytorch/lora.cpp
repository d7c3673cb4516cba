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
                                     "target_parameters",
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
      if (!pattern)
        throw input_error("has {} under {} in {}, a pattern whose syntax is unsupported", describe(text), patterns_key,
                          adapter_config_name);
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
    if (!value.is_number())
      throw input_error("expected a number for {} in {}, found {}", key, adapter_config_name, describe(value));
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

bool ends_with_one(const std::string& name, const std::vector<std::string>& endings) {
  return std::ranges::any_of(endings, [&](const std::string& one) { return name == one || name.ends_with("." + one); });
}

std::vector<std::string> texts_in(const Value& list) {
  return list.is_sequence() ? list.as_texts() : std::vector<std::string>();
}

/// Tells whether the config's `target_modules` may include a module.
std::function<bool(const std::string&)> test_for_targets(const Value& config) {
  const Value targets = config.get("target_modules");
  if (targets.is_sequence() || (targets.is_none() && !config.get("target_parameters").empty()))
    return [names = texts_in(targets)](const std::string& name) { return ends_with_one(name, names); };
  const auto pattern =
      targets.is_text() && targets != "all-linear" ? ModulePattern::of(targets.as_text()) : std::nullopt;
  return [pattern](const std::string& name) { return !pattern || pattern->matches(name); };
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
    if (tensor->shape.size() < 2 || tensor->count() == 0 ||
        (module.candidates.empty() && static_cast<double>(tensor->shape[axis]) != rank))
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
    const bool is_unset = value == false || value.empty();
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
  const ModuleSetting ranks(config, "r", "rank_pattern");
  const ModuleSetting alphas(config, "lora_alpha", "alpha_pattern");
  const auto scale_of = [&](const std::string& name) {
    return alphas.of(name) / (is_switched_on(config, "use_rslora") ? std::sqrt(ranks.of(name)) : ranks.of(name));
  };
  const auto is_target = test_for_targets(config);
  const std::vector<std::string> parameters = texts_in(config.get("target_parameters"));
  for (auto& [wrapped_name, module] : modules) {
    // Each further parameter of a module wraps it once more.
    const std::string& name = module.name = replace_all(wrapped_name, ".base_layer", "");
    module.scale = scale_of(name);
    for (const std::string& target : is_target(name) ? std::vector<std::string>() : parameters) {
      const std::string full = name + "." + target.substr(target.rfind('.') + 1);
      if (ends_with_one(full, {target})) module.candidates.push_back({full, ranks.of(full), scale_of(full)});
    }
    // peft would pass over its tensors.
    if (!is_target(name) && module.candidates.empty() && !wrapped_name.ends_with(".base_layer.out_proj"))
      throw input_error("has an adapter for '{}', which the target_modules of {} leave out; is that file this job's?",
                        name, adapter_config_name);
    check_module(module, ranks.of(name), config);
    lora.modules.push_back(module);
  }
  return lora;
}

}  // namespace reshard
