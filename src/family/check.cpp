#include "family/check.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {
namespace {

constexpr int64_t most_in_a_hole = 10'000;
constexpr size_t most_tensors = 4'000'000;

/// Whether a layer has experts, in the families where only some do.
bool is_sparse_layer(const Value& config, int64_t layer) {
  const Value dense = config.get("mlp_only_layers");
  return (layer + 1) % size_from("decoder_sparse_step|1", config) == 0 &&
         (!dense.is_sequence() || std::ranges::count(dense.items(), Value(layer)) == 0);
}

/// Every way to fill the pattern's holes. Nothing if the config does not tell how many there are.
std::optional<std::vector<Captures>> fillings_of(const Pattern& pattern, const Value& layers, const Family& family,
                                                 const Value& config) {
  std::vector<Captures> all(1);
  for (const auto& [hole, size] : family.entries("holes")) {
    if (all.empty() || !pattern.holes().contains(hole.as_text())) continue;
    const int64_t count = find_size(size, config).value_or(INT64_MAX);
    if (count > most_in_a_hole || all.size() * count > most_tensors) return std::nullopt;
    for (const Captures& outer : std::exchange(all, {})) {
      for (int64_t number = 0; number < count; ++number) {
        if (hole != "layer" || layers.is_none() || is_sparse_layer(config, number) == (layers == "sparse"))
          all.emplace_back(outer).numbers[hole.as_text()] = number;
      }
    }
  }
  return all;
}

void check_shape(const Tensor& tensor, const Dims& shape, std::vector<std::string>& found) {
  if (tensor.shape != shape)
    found.push_back(
        fmt::format("'{}' has the shape {}, not {}", tensor.name, to_string(tensor.shape), to_string(shape)));
}

std::vector<std::string> faults_in_family(const Family& family, const std::map<std::string, Dims>& shapes,
                                          const Value& config, const std::vector<Tensor>& model, Notes& notes) {
  const TensorIndex index(model);
  const std::string& head = family.data.at("head").as_text();
  std::string prefix = family.data.at("prefix").as_text();
  const auto has_prefix = [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); };
  const auto is_of_base = [&](const Tensor& tensor) { return shapes.contains(tensor.name); };
  if (std::ranges::none_of(model, has_prefix) && std::ranges::any_of(model, is_of_base)) prefix.clear();

  std::vector<std::string> missing;
  std::vector<std::string> found;
  for (const auto& [name, shape] : shapes) {
    if (const Tensor* tensor = index.find(prefix + name)) {
      check_shape(*tensor, shape, found);
    } else {
      missing.push_back(prefix + name);
    }
  }
  if (const Tensor* tensor = index.find(head)) {
    check_shape(*tensor, shapes.at(family.data.at("embedding").as_text()), found);
  } else if (has_language_head(config) == true && family.completed(config).get("tie_word_embeddings") != true) {
    missing.push_back(head);
  }

  std::vector<std::string> unknown;
  std::vector<std::string> heads;
  for (const Tensor& tensor : model) {
    const bool is_inside = has_prefix(tensor);
    if (tensor.name == head || (is_inside && shapes.contains(tensor.name.substr(prefix.size()))) ||
        matches_glob(family.data.at("ignored").as_text(), tensor.name))
      continue;
    (is_inside || !missing.empty() ? unknown : heads).push_back(tensor.name);
  }
  if (!missing.empty()) found.push_back(fmt::format("the model lacks {}", list_some(missing, 2)));
  if (!unknown.empty()) found.push_back(fmt::format("the config has no place for {}", list_some(unknown, 2)));
  if (!heads.empty()) notes.unchecked("the config does not describe {}", list_some(heads));
  return found;
}

std::vector<std::string> faults_in_any_model(const Value& usual, const Value& config,
                                             const std::vector<Tensor>& model) {
  std::vector<std::string> found;
  int64_t layers = 0;
  for (const Tensor& tensor : model) {
    const std::vector<std::string> parts = split(tensor.name, '.');
    const auto list = std::ranges::find_if(
        parts, [&](const std::string& part) { return matches_glob(usual.at("layer_lists").as_text(), part); });
    if (parts.end() - list > 1) layers = std::max(layers, parse_count(list[1]).value_or(-1) % INT32_MAX + 1);
    if (found.empty() && matches_glob(usual.at("wrappers").as_text(), tensor.name))
      found.push_back(fmt::format("'{}' starts with the name of a wrapper", tensor.name));
    const Value vocabulary = config.get("vocab_size");
    const bool is_embedding = matches_glob(usual.at("embeddings").as_text(), tensor.name);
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

std::optional<std::map<std::string, Dims>> shapes_of(const Family& family, const Value& config) {
  const Value all = family.completed(config);
  const auto is_in_config = [&](const Value& key) { return is_set(all.get(key)); };
  if (!family.data.has("tensors") || std::ranges::any_of(family.data.at("unknown_if").items(), is_in_config))
    return std::nullopt;
  std::map<std::string, Dims> shapes;
  for (const auto& [title, block] : family.entries("tensors")) {
    if (block.has("if") && !is_in_config(block.at("if"))) continue;
    for (const auto& [name, sizes] : block.at("shapes").entries()) {
      const Pattern pattern(name.as_text());
      const std::optional<std::vector<Captures>> fillings = fillings_of(pattern, block.get("layers"), family, all);
      Dims shape;
      for (const Value& size : sizes.items()) shape.push_back(find_size(size, all).value_or(0));
      if (!fillings || (!fillings->empty() && std::ranges::count(shape, 0) != 0)) return std::nullopt;
      for (const Captures& filling : *fillings) shapes[pattern.fill(filling)] = shape;
    }
  }
  return shapes;
}

std::vector<std::string> contradictions(const Value& config, const std::vector<Tensor>& model, Notes& notes) {
  if (!config.get("model_type").is_text()) return {"the config has no model_type"};
  const Family family = Family::of(config);
  const Value& usual = family.data.at("usual_names");
  // transformers 5 keeps a layer's experts in one tensor, and loads either form.
  const auto is_fused = [&](const Tensor& tensor) {
    return matches_glob(usual.at("fused_experts").as_text(), tensor.name);
  };
  if (const auto shapes = shapes_of(family, config); shapes && std::ranges::none_of(model, is_fused))
    return faults_in_family(family, *shapes, config, model, notes);
  notes.unchecked("not all names and shapes could be checked against a config of the type {}",
                  describe(config.at("model_type")));
  return faults_in_any_model(usual, config, model);
}

}  // namespace reshard::family
