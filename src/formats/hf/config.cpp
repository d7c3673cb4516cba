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
    tensor == nullptr ? missing.push_back(prefix + name) : check_shape(*tensor, shape, found);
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
  if (const std::optional<Family> family = family_of(config)) return against_family(*family, config, model, notes);
  notes.unchecked("not all names and shapes could be checked against a config of the type {}",
                  describe(config.at("model_type")));
  return against_habits(config, model);
}

}  // namespace reshard::hf
