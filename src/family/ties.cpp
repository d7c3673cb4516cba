#include "family/ties.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/family.hpp"

namespace reshard::family {

std::vector<Tie> ties_of(const Value& config, const std::vector<Tensor>& model) {
  const std::optional<Fit> fit = known_fit(config, model);
  if (!fit) return usual_ties(config, model);
  const bool is_only_base = !fit->missing.empty() && (fit->reading.form.style & style::other_prefix) != 0;
  return is_only_base ? std::vector<Tie>() : fit->ties;
}

std::vector<Tie> usual_ties(const Value& config, const std::vector<Tensor>& model) {
  std::vector<Tie> ties;
  // Before transformers 5, a config left the key out where it was true.
  const bool is_certain = config.get("tie_word_embeddings") == true;
  if (!config.has("model_type") || config.get("tie_word_embeddings") == false ||
      !has_language_head(config).value_or(is_certain))
    return ties;
  for (const auto& [embedding, others] : Family::of(config).entries("ties")) {
    if (!ties.empty() || std::ranges::count(model, embedding.as_text(), &Tensor::name) == 0) continue;
    for (const std::string& other : others.as_texts()) ties.push_back({embedding.as_text(), other, is_certain});
  }
  return ties;
}

std::vector<Tie> ties_by_base(const Outline& base, const Value& config, const std::vector<Tensor>& model) {
  std::vector<Tie> ties;
  const TensorIndex own(model);
  const TensorIndex saved(base.tensors);
  int64_t strangers = 0;
  for (const Tensor& copy : model) {
    if (saved.find(copy.name) != nullptr) continue;
    const bool may_be_head = config.get("tie_word_embeddings") != false && copy.shape.size() == 2;
    const auto original = std::ranges::find_if(base.tensors, [&](const Tensor& one) {
      const Tensor* tensor = own.find(one.name);
      return tensor != nullptr && tensor->shape == copy.shape &&
             (tensor->first_name() == copy.first_name() || (may_be_head && may_be_tied(one.name, copy.name)));
    });
    if (original != base.tensors.end()) ties.push_back({original->name, copy.name});
    // So many names are no ties, but a misfit.
    if (constexpr int64_t most = 64; original == base.tensors.end() && ++strangers > most) break;
  }
  return ties;
}

void restore_ties(std::vector<Tensor>& model, const std::vector<Tie>& ties) {
  std::unordered_map<std::string, size_t> positions;
  for (const Tensor& tensor : model) positions.emplace(tensor.name, positions.size());
  const auto imply = [&](const std::string& name, const std::string& from) {
    if (positions.contains(name) || !positions.contains(from)) return;
    Tensor alias = model[positions.at(from)];
    alias.tied_to = std::string(alias.first_name());
    alias.name = name;
    alias.is_implied = true;
    positions[name] = model.size();
    model.push_back(std::move(alias));
  };
  for (const Tie& tie : ties) {
    if (tie.is_chosen) imply(tie.original, tie.copy);
  }
  for (const Tie& tie : ties) imply(tie.copy, tie.original);
}

namespace {

bool is_usual(const char* kind, const std::string& name) {
  static const Value usual = Family::of({}).data.at("usual_names");
  return matches_glob(usual.at(kind).as_text(), name);
}

}  // namespace

bool may_be_tied(const std::string& a, const std::string& b) {
  return (is_usual("tied_embeddings", a) && is_usual("tied_heads", b)) ||
         (is_usual("tied_heads", a) && is_usual("tied_embeddings", b));
}

bool may_be_in_tie(const std::string& name) {
  return is_usual("tied_embeddings", name) || is_usual("tied_heads", name);
}

}  // namespace reshard::family
