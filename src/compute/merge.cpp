#include "compute/merge.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "compute/low_rank.hpp"
#include "compute/weighted_sum.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/family.hpp"
#include "family/ties.hpp"
#include "family/transformers/forms.hpp"
#include "transform/reshape.hpp"

namespace reshard {
namespace {

using NamesInBase = std::map<std::string, std::string>;

/// An adapter names modules as transformers has them in memory, and the base's files may name and pack them otherwise.
/// The base is packed as the adapter needs it.
NamesInBase match_names(Checkpoint& base, const Lora& lora, const family::Fit& fit, bool may_break_tie,
                        Catalog& catalog) {
  std::vector<Tensor> wanted = lora.replacements;
  for (const LoraModule& module : lora.modules) {
    if (module.candidates.empty()) wanted.push_back({.name = module.name + ".weight"});
    for (const auto& parameter : module.candidates) wanted.push_back({.name = parameter.name});
    if (module.bias != nullptr) wanted.push_back({.name = module.name + ".bias"});
  }
  const family::Reading reading(*fit.architecture, wanted);
  if (may_break_tie && fit.architecture->is_base && (reading.form.style & family::style::other_prefix) != 0)
    throw input_error(
        "changes the embedding of a model with a head, but the base is a bare {}, which cannot untie the two; save the "
        "base as the class that the adapter was trained on",
        fit.architecture->name);
  family::Form form = fit.reading.form;
  NamesInBase names;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::optional<family::Place>& place = reading.places[i];
    if (!place) continue;
    names[wanted[i].name] = form.name_of(*fit.architecture, *place);
    if (place->entry->is_piece) {
      form.in_pieces.insert(place->entry->packing);
    } else {
      form.in_pieces.erase(place->entry->packing);
    }
  }
  if (form.in_pieces != fit.reading.form.in_pieces) change_form(base, *fit.architecture, fit.reading, form, catalog);
  return names;
}

LowRankUpdate update_of(const Tensor& a, const Tensor& b, double scale, bool is_transposed) {
  return is_transposed ? LowRankUpdate{permute_axes(a, {1, 0}), permute_axes(b, {1, 0}), scale}
                       : LowRankUpdate{b, a, scale};
}

void check_dtype(const Tensor& weight) {
  if (!is_castable(weight.dtype) || weight.dtype == DType::float64)
    throw input_error("cannot be merged into the base's '{}', which is {}", weight.name, name_of(weight.dtype));
}

class Merge {
 public:
  Merge(Checkpoint& base, const Value& config, NamesInBase names, const Computer& computer)
      : base_(base), config_(config), names_(std::move(names)), computer_(computer) {
    std::vector<Tensor>& model = base.main().tensors;
    std::vector<family::Tie> ties = family::ties_of(config, model);
    std::erase_if(ties, std::not_fn(&family::Tie::is_certain));
    family::restore_ties(model, ties);
    for (Tensor& tensor : model) by_name_[tensor.name] = &tensor;
    for (Tensor& tensor : model) {
      const auto tie = std::ranges::find(ties, tensor.name, &family::Tie::copy);
      const bool is_copy =
          tie != ties.end() && by_name_.contains(tie->original) && (tie->is_chosen || tensor.is_implied);
      const std::string& first = (is_copy ? *by_name_.at(tie->original) : tensor).first_name();
      groups_[first_names_[&tensor] = first].push_back(&tensor);
      if (is_copy && !tie->is_chosen) always_tied_.insert(first);
    }
  }

  /// With `is_copy`, peft has trained a copy of the module. Otherwise it loads the tensor under all its names.
  void replace(Tensor value, bool is_copy) {
    Tensor& own = place_of(value.name);
    const Value vocabulary = family::text_config_of(config_).get("vocab_size");
    const bool has_other_tokens = !own.shape.empty() && value.shape.size() == own.shape.size() &&
                                  vocabulary == own.shape[0] &&
                                  std::equal(own.shape.begin() + 1, own.shape.end(), value.shape.begin() + 1);
    const bool has_type = is_castable(own.dtype) ? is_castable(value.dtype) : value.dtype == own.dtype;
    if (!has_type || (value.shape != own.shape && !has_other_tokens))
      throw input_error("has '{}' in {} of shape {}, but the base has {} of shape {}; is it the right base?",
                        value.name, name_of(value.dtype), to_string(value.shape), name_of(own.dtype),
                        to_string(own.shape));
    if (value.shape != own.shape) tokens_ = value.shape[0];
    value.dtype = own.dtype;
    if (is_copy) untie(own);
    for (Tensor* tensor : is_copy ? std::vector{&own} : groups_.at(first_names_.at(&own))) assign(*tensor, value);
  }

  void add(const LoraModule& module, bool is_transposed) {
    if (find(module.name + ".in_proj_weight") != nullptr)
      throw input_error("adapts '{}', a MultiheadAttention, which is unsupported; use peft's merge_and_unload",
                        module.name);
    Tensor& weight = place_of(module.name + ".weight");
    check_dtype(weight);
    const int64_t rank = module.a->shape[0];
    const int64_t in = module.a->count() / rank;
    const int64_t out = module.b->count() / rank;
    Dims shape = module.a->shape;  // A convolution has more axes.
    shape[0] = module.b->shape[0];
    if (is_transposed) shape = {in, out};
    if (weight.shape != shape || weight.count() != in * out)
      throw input_error("adapts '{}' as if it had the shape {}, but in the base it has {}; is it the right base?",
                        weight.name, to_string(shape), to_string(weight.shape));
    LowRankUpdate update =
        update_of(with_shape(*module.a, {rank, in}), with_shape(*module.b, {out, rank}), module.scale, is_transposed);
    update.scales_columns = is_transposed;
    if (module.magnitudes != nullptr) update.magnitudes = for_each_output(*module.magnitudes, out);
    untie(weight);
    const Tensor matrix = with_shape(weight, {shape[0], weight.count() / shape[0]});
    assign(weight, with_shape(updated(matrix, update, computer_), shape));
    if (module.bias == nullptr) return;
    if (find(module.name + ".bias") == nullptr)
      throw input_error("has lora_bias, which cannot be merged, since '{}' has no bias in the base", module.name);
    Tensor& bias = place_of(module.name + ".bias");
    untie(bias);
    assign(bias, weighted_sum(bias, {{for_each_output(*module.bias, out), module.scale}, {for_each_output(bias, out)}},
                              1, computer_));
  }

  /// Some models keep each expert as [out, in] and others as [in, out]. Where the shape leaves that open, another stack
  /// of the adapter has to show it.
  void add_to_parameters(const std::vector<LoraModule>& modules) {
    std::vector<std::pair<const LoraModule*, const LoraModule::Parameter*>> matches;
    std::set<bool> are_transposed;
    for (const LoraModule& module : modules) {
      if (module.candidates.empty()) continue;
      const Dims& shape = place_of(matches.emplace_back(&module, &parameter_of(module)).second->name).shape;
      if (shape.size() == 3 && shape[1] != shape[2]) are_transposed.insert(shape[1] == module.a->shape[1]);
    }
    for (const auto& [module, parameter] : matches) {
      Tensor& stack = place_of(parameter->name);
      check_dtype(stack);
      untie(stack);
      if (stack.shape.size() == 2) {
        assign(stack, updated(stack, update_of(*module->a, *module->b, parameter->scale, false), computer_));
        continue;
      }
      if (are_transposed.size() != 1)
        throw input_error(
            "adapts '{}', but the shapes do not tell its inputs from its outputs; use peft's merge_and_unload",
            stack.name);
      const int64_t count = stack.shape[0];
      const int64_t rank = module->a->shape[0] / count;
      std::vector<Tensor> experts;
      for (int64_t expert = 0; expert < count; ++expert) {
        const Tensor a = slice(*module->a, 0, expert * rank, rank);
        const Tensor b = slice(*module->b, 1, expert, rank, count);
        experts.push_back(
            updated(element(stack, expert), update_of(a, b, parameter->scale, *are_transposed.begin()), computer_));
      }
      assign(stack, stack_along(experts, 0));
    }
  }

  /// A deeper model of the same width has a place for every tensor of the adapter.
  void note_untouched(const Value& settings) {
    if (!settings.get("target_modules").is_sequence() || !settings.get("layers_to_transform").is_none() ||
        !settings.get("exclude_modules").empty())
      return;
    std::vector<std::string> untouched;
    for (const std::string& target : settings.at("target_modules").as_texts()) {
      for (const Tensor& tensor : contains(target, ".") ? std::span<const Tensor>() : base_.main().tensors) {
        if (!changed_.contains(&tensor) && tensor.name.ends_with("." + target + ".weight"))
          untouched.push_back(tensor.name);
      }
    }
    if (!untouched.empty())
      base_.notes.unchecked(
          "the adapter's config targets {} too, but the adapter has no such weights; is it the right base?",
          list_some(untouched, 2));
  }

  void finish() {
    if (is_untied_) {
      for (Tensor& tensor : base_.main().tensors) std::tie(tensor.tied_to, tensor.is_implied) = std::tuple("", false);
      base_.notes.remark("the adapter changes a weight that the base ties to another, so the output has both, untied");
    }
    if (tokens_)
      base_.notes.remark("the adapter's vocabulary has {} tokens, so the output's has that size too", *tokens_);
    if (!is_untied_ && !tokens_) return;
    family::edit_config(base_, computer_.catalog, [&](Value config) {
      for (Value one : {config, family::text_config_of(config)}) {
        if (is_untied_) one.set("tie_word_embeddings", false);
        if (tokens_ && one.has("vocab_size")) one.set("vocab_size", *tokens_);
      }
      return config;
    });
  }

 private:
  Tensor* find(const std::string& name) {
    for (const std::string& own : {names_.contains(name) ? names_.at(name) : name, name}) {
      if (const auto found = by_name_.find(own); found != by_name_.end()) return found->second;
    }
    return nullptr;
  }

  /// A is [experts x rank, in], and B is [out, rank x experts].
  const LoraModule::Parameter& parameter_of(const LoraModule& module) {
    std::map<std::string, const LoraModule::Parameter*> fitting;
    const Dims& a = module.a->shape;
    const Dims& b = module.b->shape;
    for (const LoraModule::Parameter& candidate : module.candidates) {
      const Tensor* tensor = find(candidate.name);
      if (tensor == nullptr || tensor->count() == 0) continue;
      const int64_t count = tensor->shape.size() == 3 ? tensor->shape[0] : 1;
      const std::array shapes{Dims{b[0], a[1]}, Dims{count, b[0], a[1]}, Dims{count, a[1], b[0]}};
      if (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[0] % count == 0 &&
          static_cast<double>(a[0]) == candidate.rank * static_cast<double>(count) &&
          std::ranges::count(shapes, tensor->shape) != 0)
        fitting[candidate.name] = &candidate;
    }
    if (fitting.size() != 1 || module.bias != nullptr || module.magnitudes != nullptr)
      throw input_error("has '{}', whose shape fits {} of the base's target_parameters; is it the right base?",
                        module.a->name, fitting.empty() ? "none" : "several");
    return *fitting.begin()->second;
  }

  Tensor& place_of(const std::string& name) {
    if (Tensor* tensor = find(name)) return *tensor;
    throw input_error(
        "has a tensor for '{}', which the base lacks; --base must be the model that the adapter was trained on, saved "
        "as "
        "the same class",
        name);
  }

  static Tensor for_each_output(const Tensor& tensor, int64_t out) {
    if (tensor.count() != out || !is_castable(tensor.dtype))
      throw input_error("expected {} floating values in '{}', found {} of shape {}", out, tensor.name,
                        name_of(tensor.dtype), to_string(tensor.shape));
    return with_shape(tensor, {out});
  }

  void assign(Tensor& tensor, Tensor value) {
    changed_.insert(&tensor);
    std::tie(value.name, value.tied_to, value.is_implied) = std::tie(tensor.name, tensor.tied_to, tensor.is_implied);
    tensor = std::move(value);
  }

  /// In models with more names for the weight, such as T5, tie_word_embeddings means more than the tie.
  void untie(const Tensor& tensor) {
    const std::string& first = first_names_.at(&tensor);
    if (groups_.at(first).size() > 2 || always_tied_.contains(first))
      throw input_error("changes '{}' alone, which the base ties to other weights in a way that no config can undo",
                        tensor.name);
    is_untied_ = is_untied_ || groups_.at(first).size() == 2;
  }

  Checkpoint& base_;
  const Value& config_;
  NamesInBase names_;
  const Computer& computer_;
  std::unordered_map<std::string, Tensor*> by_name_;
  std::unordered_map<const Tensor*, std::string> first_names_;
  std::unordered_map<std::string, std::vector<Tensor*>> groups_;  ///< By their first names.
  std::set<std::string> always_tied_;
  std::set<const Tensor*> changed_;
  bool is_untied_ = false;
  std::optional<int64_t> tokens_;
};

}  // namespace

void merge_into(Checkpoint& base, const Adapter& adapter, const Computer& computer) {
  if (const std::string unknown = unknown_arithmetic_in(adapter.config); !unknown.empty())
    throw input_error("cannot be merged, since {} has {}; that is unsupported, so use peft's merge_and_unload",
                      adapter_config_name, unknown);
  const Lora lora = lora_of(adapter);
  Catalog& catalog = computer.catalog;
  const Value config = family::config_of(base, catalog);
  std::vector<Tensor>& model = base.main().tensors;
  const std::optional<family::Fit> fit = family::known_fit(config, model);

  const auto is_own_embedding = [&](const Tensor& tensor) {
    return is_in_saved_module(adapter.config, tensor.name) && family::may_be_tied(tensor.name, "lm_head.weight");
  };
  const bool may_break_tie =
      config.get("tie_word_embeddings") != false && (std::ranges::any_of(lora.modules, &LoraModule::is_embedding) ||
                                                     std::ranges::any_of(lora.replacements, is_own_embedding));
  Merge merge(base, config, fit ? match_names(base, lora, *fit, may_break_tie, catalog) : NamesInBase(), computer);
  for (const bool is_copy : {false, true}) {
    for (const Tensor& tensor : lora.replacements) {
      if (is_in_saved_module(adapter.config, tensor.name) == is_copy) merge.replace(tensor, is_copy);
    }
  }
  for (const LoraModule& module : lora.modules) {
    if (!module.candidates.empty()) continue;
    // peft goes by the class of each layer, and saves only what it found for the last.
    const bool is_transposed =
        family::is_transposed_layer(config, module.name) ||
        (!fit && adapter.config.get("fan_in_fan_out") == true && !module.name.ends_with("lm_head"));
    merge.add(module, module.is_embedding || is_transposed);
  }
  merge.add_to_parameters(lora.modules);
  merge.note_untouched(adapter.config);
  merge.finish();
  base.notes.remark(
      "the adapter is merged into {}{}", counted(std::ssize(lora.modules), "module"),
      lora.replacements.empty() ? "" : ", and replaces " + counted(std::ssize(lora.replacements), "tensor"));
  if (!fit) return;
  const std::optional<family::Fit> after = family::Fit::of(family::config_of(base, catalog), model);
  if (fit->misshapen.empty() && after && !after->misshapen.empty())
    throw input_error("has a different vocabulary size from the base, but does not replace '{}'; resize the base first",
                      model[after->misshapen.front()].name);
  const family::Architecture& architecture = *fit->architecture;
  if (const family::Reading now(architecture, model); now.form.in_pieces != fit->reading.form.in_pieces)
    change_form(base, architecture, now, fit->reading.form, catalog);
}

}  // namespace reshard
