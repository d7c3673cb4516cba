#include "family/check.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "family/family.hpp"
#include "family/ties.hpp"
#include "family/transformers/forms.hpp"
#include "transform/naming.hpp"

namespace reshard::family {
namespace {

/// What differs, before it is put into words.
struct Differences {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> shapes;

  void add_shape(const Tensor& tensor, const Lengths& lengths) {
    std::vector<std::string> words;
    for (const std::optional<int64_t>& length : lengths) words.push_back(length ? std::to_string(*length) : "any");
    shapes.push_back(
        fmt::format("'{}' has the shape {}, not [{}]", tensor.name, to_string(tensor.shape), join(words, ", ")));
  }

  [[nodiscard]] Misfit in_words(std::string_view judge) const {
    constexpr size_t most = 2;
    Misfit misfit{{shapes.begin(), shapes.begin() + static_cast<int64_t>(std::min(shapes.size(), most))}};
    if (shapes.size() > most)
      misfit.faults.push_back(
          fmt::format("the shape is also wrong in {}", counted(std::ssize(shapes) - int64_t{most}, "more tensor")));
    if (!missing.empty()) misfit.faults.push_back(fmt::format("the model lacks {}", list_some(missing, 2)));
    if (!extra.empty()) misfit.faults.push_back(fmt::format("{} has no place for {}", judge, list_some(extra, 2)));
    if (const std::string rename = suggest_rename(missing, extra); !rename.empty()) misfit.remedy = "try " + rename;
    return misfit;
  }
};

/// Mistakes that would otherwise show as hundreds of names or shapes.
std::optional<Misfit> common_mistake(const std::vector<Tensor>& model, const Value& usual) {
  const auto is_of_adapter = [&](const Tensor& tensor) {
    return matches_glob(usual.at("adapters").as_text(), tensor.name);
  };
  if (const auto adapter = std::ranges::find_if(model, is_of_adapter); adapter != model.end()) {
    return Misfit{{fmt::format("'{}' belongs to a LoRA or another adapter, which is not a whole model", adapter->name)},
                  "merge it with --base MODEL or --merge, or write it alone with --to peft"};
  }
  const auto is_empty = [](const Tensor& tensor) { return tensor.shape == Dims{0}; };
  if (const auto count = std::ranges::count_if(model, is_empty); 2 * count > std::ssize(model)) {
    return Misfit{
        {fmt::format("'{}' and {} more are empty, as ZeRO-3 leaves a model that is saved without gathering it",
                     std::ranges::find_if(model, is_empty)->name, count - 1)},
        "convert DeepSpeed's own global_step folder instead"};
  }
  return std::nullopt;
}

/// A release may hold the heads of several classes, as BERT's does.
void excuse_other_heads(const Fit& fit, const std::vector<Fit>& all, std::vector<std::string>& extra, Notes& notes) {
  for (const Fit& other : all) {
    if (!other.misshapen.empty()) continue;
    std::vector<std::string> heads;
    std::erase_if(extra, [&](const std::string& name) {
      const bool is_head = !fit.reading.find(name) && other.reading.find(name);
      if (is_head) heads.push_back(name);
      return is_head;
    });
    if (!heads.empty())
      notes.remark("{} does not use {}, which {} has", fit.architecture->name, list_some(heads, 2),
                   other.architecture->name);
  }
}

Differences differences_in(const Fit& fit, const std::vector<Tensor>& model, bool is_quantised) {
  // A quantiser names and packs the tensors of a module in its own way.
  std::set<std::string, std::less<>> modules;
  for (const Tensor& tensor : is_quantised ? std::span(model) : std::span<const Tensor>()) {
    for (size_t dot = tensor.name.find('.'); dot != std::string::npos; dot = tensor.name.find('.', dot + 1))
      modules.insert(tensor.name.substr(0, dot));
  }
  Differences found;
  for (const Place& place : fit.missing) {
    std::string name = fit.reading.form.name_of(*fit.architecture, place);
    const bool is_stack = !place.entry->is_piece && place.entry->packing != nullptr;
    if (!modules.contains(name.substr(0, name.rfind('.'))) && !(is_quantised && is_stack))
      found.missing.push_back(std::move(name));
  }
  for (const size_t index : fit.misshapen) {
    const Place place = fit.reading.places[index].value_or(Place());
    const Lengths lengths = Architecture::shape_of(*place.entry, place.numbers).value_or(Lengths());
    if (!is_quantised || lengths.size() == 1) found.add_shape(model[index], lengths);
  }
  for (const size_t index : is_quantised ? std::vector<size_t>() : fit.extra) found.extra.push_back(model[index].name);
  return found;
}

Misfit misfit_by_table(const Fit& fit, const Value& config, const std::vector<Tensor>& model, Notes& notes) {
  const bool has_quantiser = is_quantised(config, fit, model);
  if (has_quantiser) notes.unchecked("the model is quantised, so its matrices cannot be checked against its config");
  for (const auto& tower : fit.architecture->unknown_towers)
    notes.unchecked("reshard does not know the model's part of the type '{}', so it cannot check that part",
                    tower.first);
  if (has_quantiser && fit.extra.empty() && fit.misshapen.empty())
    notes.unchecked("the model has matrices of 8 bits, but no scales for them");
  Differences found = differences_in(fit, model, has_quantiser);
  if (found.missing.empty() && found.extra.empty()) return found.in_words("the config");

  const std::vector<Fit> all = Fit::all_of(config, model);
  if (found.missing.empty()) {
    excuse_other_heads(fit, all, found.extra, notes);
    const auto is_inside = [&](const std::string& name) {
      return name.starts_with(fit.architecture->prefix) || fit.reading.find(name);
    };
    if (fit.is_guessed && !found.extra.empty() && std::ranges::none_of(found.extra, is_inside))
      notes.unchecked("the config does not describe {}", list_some(std::exchange(found.extra, {})));
  }
  Misfit misfit = found.in_words("the config");
  if (const std::string wrapper = wrapper_in(*fit.architecture, model); !wrapper.empty()) {
    misfit.faults = {
        fmt::format("'{}' starts with '{}', the name of a wrapper", model[model.size() / 2].name, wrapper)};
    misfit.remedy = fmt::format("try --rename '{}*=*'", wrapper);
  } else if (all.front().missing.empty() && all.front().extra.empty() && !found.extra.empty()) {
    misfit.remedy = fmt::format("the names fit the class {}, so give the config that such a model has saved",
                                all.front().architecture->name);
  }
  return misfit;
}

Misfit misfit_by_base(const Outline& base, const Value& config, const std::vector<Tensor>& model, const Value& any) {
  const TensorIndex own(model);
  const TensorIndex wanted(base.tensors);
  const auto is_ignored = [&](const Tensor& tensor) { return matches_glob(any.at("ignored").as_text(), tensor.name); };
  Differences found;
  for (const Tensor& place : base.tensors) {
    const Tensor* tensor = own.find(place.name);
    if (tensor == nullptr && !is_ignored(place)) found.missing.push_back(place.name);
    if (tensor != nullptr && base.has_shapes && tensor->shape != place.shape)
      found.add_shape(*tensor, {place.shape.begin(), place.shape.end()});
  }
  const std::vector<Tie> ties = ties_by_base(base, config, model);
  for (const Tensor& tensor : model) {
    if (wanted.find(tensor.name) == nullptr && !is_ignored(tensor) &&
        std::ranges::count(ties, tensor.name, &Tie::copy) == 0)
      found.extra.push_back(tensor.name);
  }
  return found.in_words("the model in the folder of --config");
}

Misfit misfit_of_any_model(const Value& usual, const Value& config, const std::vector<Tensor>& model) {
  Misfit misfit;
  Differences found;
  int64_t layers = 0;
  for (const Tensor& tensor : model) {
    const std::vector<std::string> parts = split(tensor.name, '.');
    const auto list = std::ranges::find_if(
        parts, [&](const std::string& part) { return matches_glob(usual.at("layer_lists").as_text(), part); });
    if (parts.end() - list > 1) layers = std::max(layers, parse_count(list[1]).value_or(-1) % INT32_MAX + 1);
    if (misfit.faults.empty() && matches_glob(usual.at("wrappers").as_text(), tensor.name)) {
      misfit = {{fmt::format("'{}' starts with the name of a wrapper", tensor.name)},
                fmt::format("try --rename '{}.*=*'", parts.front())};
    }
    const Value vocabulary = config.get("vocab_size");
    const bool is_embedding = matches_glob(usual.at("embeddings").as_text(), tensor.name);
    if (is_embedding && vocabulary.is_integer() && tensor.shape.size() == 2 && vocabulary != tensor.shape[0])
      found.add_shape(tensor, {vocabulary.as_integer(), tensor.shape[1]});
  }
  std::ranges::move(found.shapes, std::back_inserter(misfit.faults));
  // Some models have further layers that transformers does not use, so only too few are a fault.
  const Value expected = config.get(config.has("n_layer")      ? "n_layer"
                                    : config.has("num_layers") ? "num_layers"
                                                               : "num_hidden_layers");
  if (expected.is_integer() && layers != 0 && layers < expected.as_integer() && !config.has("num_hidden_groups"))
    misfit.faults.push_back(fmt::format("the model has {}, not {}", counted(layers, "layer"), expected.as_integer()));
  return misfit;
}

}  // namespace

std::optional<Fit> known_fit(const Value& config, const std::vector<Tensor>& model) {
  std::optional<Fit> fit = Fit::of(config, model);
  if (!fit) return fit;
  const auto is_unknown = [&](size_t index) { return !fit->reading.places[index]; };
  const bool has_own_names = std::ranges::any_of(fit->extra, is_unknown) && !is_quantised(config, *fit, model) &&
                             wrapper_in(*fit->architecture, model).empty();
  if (matches_glob(Family::of({}).data.at("changed_since_the_table").as_text(), config.at("model_type").as_text())) {
    const Value version = config.get("transformers_version");
    const bool is_newer = version.is_text() && natural_less(version_of_table(), version.as_text());
    if (is_newer || !fit->misshapen.empty() ||
        (!fit->extra.empty() && !fit->missing.empty() && wrapper_in(*fit->architecture, model).empty()))
      return std::nullopt;
  }
  const auto is_unsupported = [](const Place& place) {
    return place.entry->packing != nullptr && place.entry->packing->rule.has("unsupported");
  };
  if (has_own_names && (config.has("auto_map") || std::ranges::any_of(fit->missing, is_unsupported))) fit.reset();
  return fit;
}

Misfit misfit_of(const Value& config, const std::vector<Tensor>& model, const std::optional<Fit>& fit,
                 const Outline& base, Notes& notes) {
  if (!config.get("model_type").is_text()) return {{"the config has no model_type"}};
  const Value any = Family::of({}).data;
  Misfit misfit;
  if (fit) {
    misfit = misfit_by_table(*fit, config, model, notes);
  } else if (!base.tensors.empty()) {
    misfit = misfit_by_base(base, config, model, any);
  } else {
    notes.unchecked(
        "reshard does not know {} of the type {}, so it cannot check the names and shapes; give the folder of its base "
        "model with --config",
        config.has("auto_map") ? "the code of this model" : "models", describe(config.at("model_type")));
    misfit = misfit_of_any_model(any.at("usual_names"), config, model);
  }
  const bool is_proved = misfit.faults.empty() && (fit || !base.tensors.empty());
  return is_proved ? misfit : common_mistake(model, any.at("usual_names")).value_or(misfit);
}

}  // namespace reshard::family
