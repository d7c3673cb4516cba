#include "formats/hf/config.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/hf/families.hpp"
#include "formats/hf/hf.hpp"

namespace reshard::hf {
namespace {

// clang-format off
constexpr std::array<std::pair<const char*, const char*>, 11> usual_ties{{
    {"model.embed_tokens.weight", "lm_head.weight"},
    {"model.decoder.embed_tokens.weight", "lm_head.weight"},
    {"transformer.wte.weight", "lm_head.weight"},
    {"transformer.word_embeddings.weight", "lm_head.weight"},
    {"gpt_neox.embed_in.weight", "embed_out.weight"},
    {"shared.weight", "encoder.embed_tokens.weight"},
    {"shared.weight", "decoder.embed_tokens.weight"},
    {"shared.weight", "lm_head.weight"},
    {"model.shared.weight", "model.encoder.embed_tokens.weight"},
    {"model.shared.weight", "model.decoder.embed_tokens.weight"},
    {"model.shared.weight", "lm_head.weight"}}};
// clang-format on

/// Old versions of transformers saved these, and all versions ignore them.
bool is_ignored_buffer(const std::string& name) {
  return matches_glob("*@(.inv_freq|.masked_bias|.attn.bias|.attention.bias)", name);
}

void check_shape(const Tensor& tensor, const Dims& shape, std::vector<std::string>& found) {
  if (tensor.shape != shape)
    found.push_back(
        fmt::format("'{}' has the shape {}, not {}", tensor.name, to_string(tensor.shape), to_string(shape)));
}

std::vector<std::string> against_family(const Family& family, const Value& config, const std::vector<Tensor>& model,
                                        Notes& notes) {
  const TensorIndex index(model);
  const auto has_prefix = [&](const Tensor& tensor) { return tensor.name.starts_with(family.prefix); };
  const bool is_bare = std::ranges::none_of(model, has_prefix) &&
                       std::ranges::any_of(model, [&](const Tensor& t) { return family.base.contains(t.name); });
  const std::string prefix = is_bare ? "" : family.prefix;
  std::vector<std::string> missing;
  std::vector<std::string> found;
  for (const auto& [name, shape] : family.base) {
    const Tensor* tensor = index.find(prefix + name);
    if (tensor == nullptr) {
      missing.push_back(prefix + name);
    } else {
      check_shape(*tensor, shape, found);
    }
  }
  if (const Tensor* head = index.find(family.head)) {
    check_shape(*head, family.head_shape, found);
  } else if (has_language_head(config) == true && config.get("tie_word_embeddings") != true &&
             (config.has("tie_word_embeddings") ||
              (config.get("model_type") != "gpt2" && config.get("model_type") != "gemma"))) {
    missing.push_back(family.head);
  }
  std::vector<std::string> unknown;
  std::vector<std::string> heads;
  for (const Tensor& tensor : model) {
    const bool is_inside = tensor.name.starts_with(prefix);
    if (tensor.name == family.head || is_ignored_buffer(tensor.name) ||
        (is_inside && family.base.contains(tensor.name.substr(prefix.size()))))
      continue;
    (is_inside || !missing.empty() ? unknown : heads).push_back(tensor.name);
  }
  if (!missing.empty()) found.push_back(fmt::format("the model lacks {}", list_some(missing, 2)));
  if (!unknown.empty()) found.push_back(fmt::format("the config has no place for {}", list_some(unknown, 2)));
  if (!heads.empty()) notes.unchecked("the config does not describe {}", list_some(heads));
  return found;
}

/// What holds in any family.
std::vector<std::string> against_habits(const Value& config, const std::vector<Tensor>& model) {
  std::vector<std::string> found;
  int64_t layers = 0;
  for (const Tensor& tensor : model) {
    const std::vector<std::string> parts = split(tensor.name, '.');
    const auto list = std::ranges::find_if(
        parts, [](const std::string& part) { return part == "layers" || part == "layer" || part == "h"; });
    if (parts.end() - list > 1) layers = std::max(layers, parse_count(list[1]).value_or(-1) % INT32_MAX + 1);
    if (found.empty() && matches_glob("@(module|model.model|_forward_module).*", tensor.name))
      found.push_back(fmt::format("'{}' starts with the name of a wrapper", tensor.name));
    const Value vocabulary = config.get("vocab_size");
    const bool is_embedding = matches_glob("?(model.|transformer.)@(embed_tokens|wte|shared).weight", tensor.name);
    if (is_embedding && vocabulary.is_integer() && tensor.shape.size() == 2)
      check_shape(tensor, {vocabulary.as_integer(), tensor.shape[1]}, found);
  }
  // Some models have further layers that transformers does not use, so only too few are a fault.
  const Value expected = config.get(config.has("n_layer") ? "n_layer" : "num_hidden_layers");
  if (expected.is_integer() && layers != 0 && layers < expected.as_integer() && !config.has("num_hidden_groups")) {
    found.push_back(fmt::format("the model has {}, not {}", counted(layers, "layer"), expected.as_integer()));
  }
  return found;
}

}  // namespace

Value config_of(const Checkpoint& checkpoint, const Catalog& catalog) {
  const std::optional<std::string_view> text = checkpoint.side_text(config_name, catalog);
  if (!text) return {};
  try {
    return parse_python_json(*text).without({});
  } catch (const Error& error) {
    throw input_error("{}: {}", config_name, error.problem());
  }
}

Value needed_config(const Checkpoint& checkpoint, const Catalog& catalog, std::string_view format) {
  Value config = config_of(checkpoint, catalog);
  if (!config.is_none()) return config;
  throw usage_error("--to {} needs the model's {}, which the source lacks; give that file or its folder with --config",
                    format, config_name);
}

double norm_epsilon_of(const Value& config) {
  if (config.has("rms_norm_eps")) return config.at("rms_norm_eps").as_number();
  return config.get("model_type") == "mixtral" ? 1e-5 : 1e-6;
}

double rope_theta_of(const Value& config) {
  for (const Value& place : {config.get("rope_parameters"), config}) {
    if (place.get("rope_theta").is_number()) return place.at("rope_theta").as_number();
  }
  return config.get("model_type") == "mixtral" ? 1e6 : 1e4;
}

Value rope_scaling_of(const Value& config) {
  const Value given = config.get(config.get("rope_scaling").is_dict() ? "rope_scaling" : "rope_parameters");
  const Value type = given.get(given.has("rope_type") ? "rope_type" : "type");
  if (type.is_none() || type == "default") return {};
  Value scaling =
      Value::dict({{"rope_type", type}, {"factor", given.has("factor") ? given.at("factor").as_number() : 1}});
  if (type != "llama3") return scaling;
  for (const char* key : {"low_freq_factor", "high_freq_factor"}) scaling.set(key, given.at(key).as_number());
  scaling.set("original_max_position_embeddings", given.at("original_max_position_embeddings"));
  return scaling;
}

Value llama3_scaling(double factor) {
  return Value::dict({{"rope_type", "llama3"},
                      {"factor", factor},
                      {"low_freq_factor", 1.0},
                      {"high_freq_factor", 4.0},
                      {"original_max_position_embeddings", 8192}});
}

Value config_in(Source& source) {
  const SourceFile* file = source.find(std::string(config_name));
  if (file == nullptr || file->size > 16 * mib) return {};
  return source
      .probe({file}, [](const SourceFile&, const Window& bytes) { return parse_python_json(bytes.read_all()); })
      .front();
}

std::optional<bool> has_language_head(const Value& config) {
  const Value classes = config.get("architectures");
  if (!classes.is_sequence() || classes.empty() || !classes.item(0).is_text()) return std::nullopt;
  return matches_glob("*@(ForCausalLM|LMHeadModel|ForConditionalGeneration)", classes.item(0).as_text());
}

std::vector<Tie> ties_of(const Value& config, const TensorIndex& model) {
  std::vector<Tie> ties;
  // Before transformers 5, a config left the key out where it was true.
  if (!config.has("model_type") || config.get("tie_word_embeddings") == false || has_language_head(config) == false)
    return ties;
  for (const auto& [embedding, other] : usual_ties) {
    const bool is_taken = std::ranges::find(ties, other, &Tie::other) != ties.end();
    const bool is_second_name = !ties.empty() && ties.front().embedding != embedding;
    if (model.find(embedding) != nullptr && !is_taken && !is_second_name) ties.push_back({embedding, other});
  }
  return ties;
}

std::vector<std::string> contradictions(const Value& config, const std::vector<Tensor>& model, Notes& notes) {
  if (!config.get("model_type").is_text()) return {"the config has no model_type"};
  // transformers 5 keeps a layer's experts in one tensor, and loads either form.
  const bool is_fused =
      std::ranges::any_of(model, [](const Tensor& tensor) { return tensor.name.ends_with(".experts.gate_up_proj"); });
  if (const std::optional<Family> family = family_of(config); family && !is_fused)
    return against_family(*family, config, model, notes);
  notes.unchecked("not all names and shapes could be checked against a config of the type {}",
                  describe(config.at("model_type")));
  return against_habits(config, model);
}

void prepare_for_rules(Checkpoint& checkpoint, const Value& config) {
  std::erase_if(checkpoint.main().tensors, [](const Tensor& tensor) { return is_ignored_buffer(tensor.name); });
  const std::vector<std::string> faults = contradictions(config, checkpoint.main().tensors, checkpoint.notes);
  if (!faults.empty())
    throw input_error("contradicts {}: {}; mend that with --rename, --exclude or --config", config_name,
                      faults.front());
  const auto find = [&](const char* name) { return std::ranges::find(checkpoint.main().tensors, name, &Tensor::name); };
  if (find("model.embed_tokens.weight") == checkpoint.main().tensors.end())
    throw input_error("expected a model for causal language modelling, with 'model.embed_tokens.weight'");
  Tensor head = *find("model.embed_tokens.weight");
  if (!checkpoint.training_dtype && is_castable(head.dtype)) checkpoint.training_dtype = head.dtype;
  if (find("lm_head.weight") != checkpoint.main().tensors.end()) return;
  if (config.get("tie_word_embeddings") != true)
    throw input_error("lacks 'lm_head.weight', which its config does not tie to the embedding");
  head.tied_to = std::exchange(head.name, "lm_head.weight");
  checkpoint.main().tensors.push_back(std::move(head));
}

}  // namespace reshard::hf
