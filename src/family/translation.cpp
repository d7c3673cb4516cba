#include "family/translation.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/transformers/forms.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

void note_rules(Notes& notes, const Family& family, Dialect dialect, std::string_view framework) {
  const Value last = family.in(dialect).at("rules").items().back();
  notes.remark("the tensors are renamed for {} by the built-in rules '{}'", framework,
               last.is_text() ? last.as_text() : family.name);
}

void complete_for_training(Checkpoint& checkpoint, const Family& family, const Value& config) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  const std::string embedding = family.data.at("prefix").as_text() + family.data.at("embedding").as_text();
  const std::string& head_name = family.data.at("head").as_text();
  if (!has_tensor(checkpoint, embedding))
    throw input_error("expected a model for causal language modelling, with '{}'", embedding);
  Tensor head = *std::ranges::find(model, embedding, &Tensor::name);
  if (!checkpoint.training_dtype && is_castable(head.dtype)) checkpoint.training_dtype = head.dtype;
  if (has_tensor(checkpoint, head_name)) return;
  if (family.completed(config).get("tie_word_embeddings") != true)
    throw input_error("lacks '{}', which its config does not tie to the embedding", head_name);
  head.tied_to = std::exchange(head.name, head_name);
  model.push_back(std::move(head));
}

}  // namespace

void to_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config, Catalog& catalog) {
  translate(checkpoint, family.rules(dialect, config), Direction::forward, catalog);
  note_rules(checkpoint.notes, family, dialect, "transformers");
}

void from_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config,
              std::string_view framework, Catalog& catalog) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  std::erase_if(model,
                [&](const Tensor& tensor) { return matches_glob(family.data.at("ignored").as_text(), tensor.name); });
  const std::optional<Fit> fit = known_fit(config, model);
  if (const Misfit misfit = misfit_of(config, model, fit, {}, checkpoint.notes); !misfit.faults.empty())
    throw input_error("contradicts {}: {}; {}", config_name, join(misfit.faults, "; "), misfit.remedy);
  if (fit) change_form(checkpoint, *fit->architecture, fit->reading, saved_form(*fit->architecture), catalog);
  complete_for_training(checkpoint, family, config);
  translate(checkpoint, family.rules(dialect, config), Direction::backward, catalog);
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
