#include "compute/supply.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/dialects.hpp"
#include "family/ties.hpp"
#include "family/transformers/forms.hpp"
#include "transform/naming.hpp"

namespace reshard {
namespace {

void take_names_and_packing(Checkpoint& base, Checkpoint& checkpoint, Catalog& catalog) {
  const Value config = family::config_of(base, catalog);
  if (family::dialect_of(checkpoint, config) != family::dialect_of(base, config)) {
    for (Checkpoint* one : {&checkpoint, &base}) family::to_dialect(*one, family::Dialect::hub, catalog);
  }
  const std::optional<family::Fit> fit = family::Fit::of(config, base.main().tensors);
  if (!fit) return;
  const family::Architecture& architecture = *fit->architecture;
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  change_form(base, architecture, fit->reading,
              family::Reading(architecture, model, wrapper_in(architecture, model)).form, catalog);
}

/// Either may have a longer vocabulary.
void check_is_same_model(const Checkpoint& checkpoint, const Checkpoint& base) {
  const TensorIndex index(base.main().tensors);
  std::vector<std::string> strangers;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const Tensor* other = index.find(tensor.name);
    if (other == nullptr) {
      strangers.push_back(tensor.name);
    } else if (is_float8(other->dtype) != is_float8(tensor.dtype)) {
      throw input_error("has '{}' in {}, but the base has it in {}; add --dequantize", tensor.name,
                        name_of(tensor.dtype), name_of(other->dtype));
    } else if (other->shape.size() != tensor.shape.size() ||
               (tensor.shape.size() > 1 &&
                !std::equal(tensor.shape.begin() + 1, tensor.shape.end(), other->shape.begin() + 1))) {
      throw input_error("has '{}' of shape {}, but the base has {}; is it the right base?", tensor.name,
                        to_string(tensor.shape), to_string(other->shape));
    }
  }
  if (2 * strangers.size() <= checkpoint.main().tensors.size()) return;
  const std::string rename = suggest_rename(all_names(base.main()), strangers);
  throw input_error("has {}, which the base lacks; {}", list_some(strangers, 2),
                    rename.empty() ? "is it the right base?" : "try " + rename);
}

/// "model.visual.* (351 tensors)": the shortest starts that only the added names have.
std::string in_groups(const std::vector<std::string>& added, const std::vector<std::string>& own) {
  std::set<std::string, std::less<>> taken;
  for (const std::string& name : own) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      taken.insert(name.substr(0, dot));
  }
  std::map<std::string, std::vector<std::string>, decltype(&natural_less)> groups(natural_less);
  for (const std::string& name : added) {
    size_t dot = name.find('.');
    while (dot != std::string::npos && taken.contains(name.substr(0, dot))) dot = name.find('.', dot + 1);
    groups[name.substr(0, dot)].push_back(name);
  }
  std::vector<std::string> words;
  for (const auto& [start, names] : groups)
    words.push_back(names.size() == 1 ? fmt::format("'{}'", names.front())
                                      : fmt::format("'{}.*' ({} tensors)", start, names.size()));
  return join(words, ", ");
}

}  // namespace

void supply_from(Checkpoint& checkpoint, Checkpoint base, Catalog& catalog) {
  take_names_and_packing(base, checkpoint, catalog);
  check_is_same_model(checkpoint, base);
  std::vector<Tensor>& model = checkpoint.main().tensors;
  // A tied weight that was trained must not get the base's values under its other name.
  std::vector<family::Tie> ties;
  for (const Tensor& tensor : base.main().tensors) {
    if (!tensor.tied_to.empty()) ties.push_back({tensor.tied_to, tensor.name});
  }
  const size_t stored = model.size();
  family::restore_ties(model, ties);
  for (const Tensor& alias : std::span(model).subspan(stored))
    checkpoint.notes.remark("'{}' is the source's '{}', since the base ties the two", alias.name, alias.tied_to);
  const std::vector<std::string> own = all_names(Part{.tensors = model});
  const std::set<std::string> present(own.begin(), own.end());
  std::vector<std::string> added;
  for (Tensor& tensor : base.main().tensors) {
    if (present.contains(tensor.name)) continue;
    if (tensor.tied_to.empty()) added.push_back(tensor.name);
    model.push_back(std::move(tensor));
  }
  checkpoint.notes.add(base.notes);
  if (added.empty()) return checkpoint.notes.remark("the source lacks no tensor of the base");
  checkpoint.notes.remark("the base supplies {}", in_groups(added, own));
}

}  // namespace reshard
