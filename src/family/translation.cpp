#include "family/translation.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/transformers/forms.hpp"
#include "pytorch/replicas.hpp"
#include "transform/naming.hpp"
#include "transform/rules/sizes.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

void note_rules(Notes& notes, const Family& family, Dialect dialect, std::string_view framework) {
  const Value last = family.in(dialect).at("rules").items().back();
  notes.remark("the tensors are renamed for {} by the built-in rules '{}'", framework,
               last.is_text() ? last.as_text() : family.name);
}

/// The hub numbers the layers of multi-token prediction on from the others, and the frameworks count them apart.
void renumber_further_layers(Checkpoint& checkpoint, const Value& dialect, const Value& config, Direction direction) {
  std::vector<std::pair<Pattern, Pattern>> patterns;
  for (const auto& [apart, among] : Family::entries_of(dialect.get("further_layers"))) {
    auto& pair = patterns.emplace_back(apart.as_text(), among.as_text());
    if (direction == Direction::backward) std::swap(pair.first, pair.second);
  }
  const int64_t count = find_size("num_nextn_predict_layers", config).value_or(0);
  if (patterns.empty() || count == 0) return;
  const int64_t layers = size_from("num_hidden_layers", config);
  std::set<int64_t> found;
  change_names(checkpoint, [&](const std::string& name) {
    for (const auto& [from, to] : patterns) {
      std::optional<Captures> captures = from.match(name);
      if (!captures) continue;
      int64_t& layer = captures->numbers.at("layer");
      const int64_t apart = direction == Direction::forward ? layer : layer - layers;
      if (apart < 0 || apart >= count) return name;
      found.insert(apart);
      layer = direction == Direction::forward ? checked_add(layers, apart) : apart;
      return to.fill(*captures);
    }
    return name;
  });
  if (std::ssize(found) < count)
    checkpoint.notes.remark("num_nextn_predict_layers is {} in {}, but the model has {} for multi-token prediction",
                            count, config_name, counted(std::ssize(found), "layer"));
  if (!found.empty() && direction == Direction::forward)
    checkpoint.notes.remark(
        "the layers for multi-token prediction get no copies of the embedding and the head, which they share");
}

/// The hub has one name for the first norm of every layer, where the framework has one for each kind of layer.
void name_by_kind_of_layer(Checkpoint& checkpoint, const Value& dialect, Direction direction) {
  if (!dialect.has("by_kind_of_layer")) return;
  const std::vector<std::string> listed = all_names(checkpoint);
  const std::set<std::string> names(listed.begin(), listed.end());
  const auto has_module = [&](const std::string& start) {
    const auto next = names.lower_bound(start);
    return next != names.end() && next->starts_with(start);
  };
  const Pattern common(dialect.at("by_kind_of_layer").at("common").as_text());
  std::vector<std::pair<Pattern, Pattern>> kinds;
  for (const auto& [own, beside] : dialect.at("by_kind_of_layer").at("beside").entries())
    kinds.emplace_back(own.as_text(), beside.as_text());
  change_names(checkpoint, [&](const std::string& name) {
    for (const auto& [own, beside] : kinds) {
      const std::optional<Captures> captures = (direction == Direction::forward ? own : common).match(name);
      if (captures && direction == Direction::forward) return common.fill(*captures);
      if (captures && has_module(beside.fill(*captures))) return own.fill(*captures);
    }
    return name;
  });
}

void drop_shared_copies(Checkpoint& checkpoint, const Family& family, std::string_view framework) {
  if (!family.data.has("shared_copies")) return;
  std::vector<std::string> copies;
  std::erase_if(checkpoint.main().tensors, [&](const Tensor& tensor) {
    const bool is_copy =
        !contains(tensor.name, ".experts.") && matches_glob(family.data.at("shared_copies").as_text(), tensor.name);
    if (is_copy) copies.push_back(tensor.name);
    return is_copy;
  });
  if (!copies.empty())
    checkpoint.notes.dropped("{}, since {} uses the model's own embedding and head there", list_some(copies),
                             framework);
}

/// DCP stores a tied weight under both names, and its optimizer state under either or both.
void tie_stored_head(Checkpoint& checkpoint, const std::string& embedding, const std::string& head_name,
                     const Catalog& catalog, const AreEqual& are_equal) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  Tensor& first = *std::ranges::find(model, embedding, &Tensor::name);
  Tensor& head = *std::ranges::find(model, head_name, &Tensor::name);
  if (head.tied_to == embedding) return;
  std::optional<bool> is_same = first.shape == head.shape ? have_equal_content(first, head, catalog) : false;
  if (!is_same && are_equal) is_same = first.dtype == head.dtype && are_equal(first, head);
  if (is_same == false)
    throw input_error(
        "contradicts {}: tie_word_embeddings is true, but '{}' differs from '{}'; give a config in which it is false "
        "with --config",
        config_name, head_name, embedding);
  first.tied_to.clear();
  head = first;
  head.tied_to = std::exchange(head.name, head_name);
  Checkpoint optimizer;
  std::swap(optimizer.main().optimizers, checkpoint.main().optimizers);
  const bool has_own_state = std::ranges::count(all_names(optimizer), embedding) != 0;
  change_names(optimizer, [&](const std::string& name) {
    return name != head_name ? std::optional(name) : has_own_state ? std::nullopt : std::optional(embedding);
  });
  std::swap(optimizer.main().optimizers, checkpoint.main().optimizers);
}

void complete_for_training(Checkpoint& checkpoint, const Family& family, const Value& config, const Catalog& catalog,
                           const AreEqual& are_equal) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  const std::string embedding = family.data.at("prefix").as_text() + family.data.at("embedding").as_text();
  const std::string& head_name = family.data.at("head").as_text();
  if (!has_tensor(checkpoint, embedding))
    throw input_error("expected a model for causal language modelling, with '{}'", embedding);
  Tensor head = *std::ranges::find(model, embedding, &Tensor::name);
  if (!checkpoint.training_dtype && is_castable(head.dtype)) checkpoint.training_dtype = head.dtype;
  const bool is_tied = family.completed(config).get("tie_word_embeddings") == true;
  if (has_tensor(checkpoint, head_name)) {
    if (is_tied) tie_stored_head(checkpoint, embedding, head_name, catalog, are_equal);
    return;
  }
  if (!is_tied) throw input_error("lacks '{}', which its config does not tie to the embedding", head_name);
  head.tied_to = std::exchange(head.name, head_name);
  model.push_back(std::move(head));
}

}  // namespace

void apply_rules(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config,
                 Direction direction, Catalog& catalog) {
  if (direction == Direction::forward) name_by_kind_of_layer(checkpoint, family.in(dialect), direction);
  translate(checkpoint, family.rules(dialect, config), direction, catalog);
  if (direction == Direction::backward) name_by_kind_of_layer(checkpoint, family.in(dialect), direction);
}

void to_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config, Catalog& catalog) {
  renumber_further_layers(checkpoint, family.in(dialect), family.completed(config), Direction::forward);
  apply_rules(checkpoint, family, dialect, config, Direction::forward, catalog);
  note_rules(checkpoint.notes, family, dialect, "transformers");
}

void from_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config,
              std::string_view framework, Catalog& catalog, const AreEqual& are_equal) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::erase_if(model, [&](const Tensor& tensor) {
    return !tensor.name.ends_with(".weight") && matches_glob(family.data.at("ignored").as_text(), tensor.name);
  });
  const std::optional<Fit> fit = known_fit(config, model);
  if (fit && is_quantised(config, *fit, model))
    throw input_error("is quantised, and {} has no place for its scales; dequantise it first", framework);
  if (const Misfit misfit = misfit_of(config, model, fit, {}, checkpoint.notes); !misfit.faults.empty())
    throw input_error("contradicts {}: {}; {}", config_name, join(misfit.faults, "; "), misfit.remedy);
  if (fit) change_form(checkpoint, *fit->architecture, fit->reading, saved_form(*fit->architecture), catalog);
  complete_for_training(checkpoint, family, config, catalog, are_equal);
  drop_shared_copies(checkpoint, family, framework);
  apply_rules(checkpoint, family, dialect, config, Direction::backward, catalog);
  renumber_further_layers(checkpoint, family.in(dialect), family.completed(config), Direction::backward);
  note_rules(checkpoint.notes, family, dialect, framework);
}

Family family_with(Dialect dialect, const Value& config) {
  Family family = Family::of(config);
  if (family.has(dialect)) return family;
  std::vector<std::string> names;
  for (const Family& other : Family::all_with(dialect)) names.push_back(other.name);
  const std::string last = names.back();
  names.pop_back();
  throw input_error("expected a config of the type {}{}{}, found {}", join(names, ", "), names.empty() ? "" : " or ",
                    last, describe(config.get("model_type")));
}

bool has_tensor(const Checkpoint& checkpoint, std::string_view name) {
  return std::ranges::count(checkpoint.main().tensors, name, &Tensor::name) != 0;
}

int64_t length_of_matrix(const Checkpoint& checkpoint, std::string_view name, size_t axis) {
  const auto found = std::ranges::find(checkpoint.main().tensors, name, &Tensor::name);
  if (found == checkpoint.main().tensors.end() || found->shape.size() != 2)
    throw input_error("expected the matrix '{}'", name);
  return found->shape[axis];
}

}  // namespace reshard::family
