/// Finds an adapter among a checkpoint's tensors.
#include "pytorch/adapter.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "trainer/names.hpp"

namespace reshard {
namespace {

/// A name in a model of peft's, such as `base_model.model.M.lora_A.default.weight`.
struct PeftName {
  enum class Role : std::uint8_t { plain, lora, saved_module, frozen_twin };

  /// In saved names, no adapter's name follows `modules_to_save`.
  explicit PeftName(const std::string& full, bool is_saved = false) {
    const size_t start = full.find(peft_prefix);
    words = split(start == std::string::npos ? full : full.substr(start + peft_prefix.size()), '.');
    const auto marker = std::ranges::find_if(words, [](const std::string& word) {
      return word == "modules_to_save" || word == "original_module" ||
             (word.starts_with("lora_") && matches_glob("lora_@(?(embedding_)[AB]|magnitude_vector)", word));
    });
    if (marker == words.end()) return;
    role = marker->starts_with("lora_")   ? Role::lora
           : *marker == "modules_to_save" ? Role::saved_module
                                          : Role::frozen_twin;
    module = join({words.begin(), marker}, ".");
    const bool is_magnitude = *marker == "lora_magnitude_vector";
    const auto next = marker + 1;
    if (role != Role::frozen_twin && !is_saved && next != words.end() && *next != "weight" && *next != "bias")
      adapter = *next;
    words.erase(role == Role::lora ? next : marker, is_magnitude ? words.end() : adapter.empty() ? next : next + 1);
  }

  [[nodiscard]] std::string saved() const { return std::string(peft_prefix) + join(words, "."); }
  [[nodiscard]] std::string in_base() const { return replace_all(join(words, "."), ".base_layer", ""); }
  [[nodiscard]] bool is_frozen_weight() const {
    return role == Role::plain && words.back() != "bias" && std::ranges::count(words, "base_layer") != 0;
  }

  Role role = Role::plain;
  std::vector<std::string> words;  ///< Of its saved name, without the prefix.
  std::string module;
  std::string adapter;  ///< Empty in a saved name.
};

using Role = PeftName::Role;

std::vector<PeftName> peft_names_in(const Part& part) {
  std::vector<PeftName> names;
  const bool are_saved = std::ranges::none_of(part.tensors, [](const Tensor& tensor) {
    const PeftName name(tensor.name);
    return name.role == Role::lora && !name.adapter.empty();
  });
  for (const Tensor& tensor : part.tensors) names.emplace_back(tensor.name, are_saved);
  return names;
}

std::string choose_adapter(const std::vector<PeftName>& names, const std::string& wanted) {
  std::set<std::string> found;
  for (const PeftName& name : names) {
    if (!name.adapter.empty()) found.insert(name.adapter);
  }
  const std::vector<std::string> all(found.begin(), found.end());
  if (!wanted.empty() && !found.contains(wanted))
    throw usage_error("--adapter '{}' is not in the source, which has {}", wanted,
                      all.empty() ? "one without a name; peft saves each further adapter in a sub-folder, so name that"
                                  : list_some(all));
  if (wanted.empty() && all.size() > 1)
    throw usage_error("the source has the adapters {}; choose one with --adapter", list_some(all));
  return wanted.empty() && !all.empty() ? all.front() : wanted;
}

Value config_from_verl(std::string_view text, const std::vector<PeftName>& names) {
  const Value settings = parse_json(text);
  if (!settings.get("lora_alpha").is_number() || settings.at("lora_alpha") == 0)
    throw input_error("expected the adapter's lora_alpha, found {}; add the value that the job used",
                      describe(settings.get("lora_alpha")));
  const auto modules = [&](Role role) {
    std::set<std::string> found;
    for (const PeftName& name : names) {
      if (name.role == role) found.insert(name.module);
    }
    return Value::list_of(found);
  };
  Value config = Value::dict({{"peft_type", "LORA"},
                              {"task_type", settings.get("task_type")},
                              {"r", settings.at("r").as_integer()},
                              {"lora_alpha", settings.at("lora_alpha")},
                              {"target_modules", modules(Role::lora)}});
  if (!modules(Role::saved_module).empty()) config.set("modules_to_save", modules(Role::saved_module));
  return config;
}

Value adapter_config_of(const Checkpoint& checkpoint, const Catalog& catalog, const std::vector<PeftName>& names) {
  if (const auto text = checkpoint.side_text(adapter_config_name, catalog)) {
    Value config = blame(adapter_config_name, [&] { return parse_python_json(*text); });
    if (!config.get("peft_type").is_text())
      throw input_error("expected a peft_type in {}, found {}", adapter_config_name, describe(config.get("peft_type")));
    return config;
  }
  if (const auto text = checkpoint.side_text(lora_settings_name, catalog))
    return blame(lora_settings_name, [&] { return config_from_verl(*text, names); });
  throw usage_error(
      "the source has no {0}, and its tensors do not tell lora_alpha; write the job's config with "
      "LoraConfig.save_pretrained, and give it with --config",
      adapter_config_name);
}

/// The tensors of the base that peft saves with an adapter: biases that were trained, and an embedding or head that
/// is adapted, since it may have been resized.
std::set<std::string> saved_with(const Value& config, const std::vector<PeftName>& names) {
  std::set<std::string> saved;
  for (const PeftName& name : names) {
    const std::string layer = std::string(peft_prefix) + name.module + ".base_layer.";
    if (name.role == Role::plain && config.get("bias") == "all" && contains(name.saved(), "bias"))
      saved.insert(name.saved());
    if (name.role != Role::lora) continue;
    if (config.get("bias") == "lora_only") saved.insert(layer + "bias");
    if (name.words.back() == "lora_embedding_A" || name.module.ends_with("lm_head")) saved.insert(layer + "weight");
  }
  return saved;
}

}  // namespace

bool has_lora(const Part& part) {
  return std::ranges::any_of(part.tensors, [](const Tensor& tensor) {
    return contains(tensor.name, ".lora_") && PeftName(tensor.name).role == Role::lora;
  });
}

bool has_frozen_base(const Part& part) {
  const std::vector<PeftName> names = peft_names_in(part);
  return !std::ranges::all_of(names, &std::string::empty, &PeftName::adapter) &&
         std::ranges::any_of(names, &PeftName::is_frozen_weight);
}

Adapter adapter_in(const Checkpoint& checkpoint, const Catalog& catalog, const std::string& name) {
  const Part& part = checkpoint.main();
  if (!has_lora(part))
    throw input_error("expected a LoRA adapter, but no tensor has a name with lora_A or lora_B in it");
  const std::vector<PeftName> names = peft_names_in(part);
  const std::string chosen = choose_adapter(names, name);
  const bool has_base = has_frozen_base(part);
  Adapter adapter{adapter_config_of(checkpoint, catalog, names)};
  const std::set<std::string> also_saved = saved_with(adapter.config, names);
  std::set<std::string> plain;
  for (const PeftName& own : names) {
    if (own.role == Role::plain) plain.insert(own.saved());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const PeftName& own = names[i];
    Tensor tensor = part.tensors[i];
    // peft may save a module's copy a second time, and loads the first.
    if (own.role == Role::saved_module && own.adapter.empty() && plain.contains(own.saved())) continue;
    if (own.role == Role::plain && !chosen.empty() && std::ranges::count(own.words, chosen) != 0 &&
        contains(tensor.name, "trainable_tokens"))
      throw input_error("has '{}', but trainable_token_indices is unsupported", tensor.name);
    if (own.role == Role::saved_module && own.adapter == chosen && !is_in_saved_module(adapter.config, own.in_base()))
      throw input_error("has '{}', but {} does not list '{}' under modules_to_save; is it this job's?", tensor.name,
                        adapter_config_name, own.module);
    const bool is_of_base = own.role == Role::plain || own.role == Role::frozen_twin;
    if (is_of_base && has_base) {
      adapter.base.emplace_back(tensor).name = own.in_base();
      if (!tensor.tied_to.empty()) adapter.base.back().tied_to = PeftName(tensor.tied_to).in_base();
    }
    if (is_of_base ? own.role == Role::plain && (!has_base || also_saved.contains(own.saved()))
                   : own.adapter == chosen) {
      tensor.name = own.saved();
      tensor.tied_to.clear();
      adapter.tensors.push_back(std::move(tensor));
    }
  }
  std::ignore = TensorIndex(adapter.tensors);
  return adapter;
}

}  // namespace reshard
