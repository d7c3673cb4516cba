#include "family/transformers/forms.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/family.hpp"
#include "transform/naming.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

Value rules_file(const std::vector<Value>& rules) {
  return Value::dict({{"version", 2}, {"rules", Value::list(rules)}});
}

/// Forward is from memory to disk. The tensors have the names of `form` already.
void repack(Checkpoint& checkpoint, const Architecture& architecture, const Packing& packing, const Form& form,
            Direction direction, Catalog& catalog) {
  const auto pattern_of = [&](const Entry* entry) { return form.wrapper + form.pattern_of(architecture, *entry); };
  const auto patterns_of = [&](const std::vector<const Entry*>& entries) {
    Value all = Value::list();
    for (const Entry* entry : entries) all.push_back(pattern_of(entry));
    return entries.size() == 1 ? all.item(0) : all;
  };
  if (packing.rule.has("unsupported")) {
    throw input_error(
        "is of the class {}, which is unsupported: transformers saves '{}' through {}; --keep-names writes the names "
        "that it has in memory, which transformers 5 loads too",
        architecture.name, pattern_of(packing.wholes.front()), packing.rule.at("unsupported").as_text());
  }
  Value sizes = Value::dict();
  for (const auto& [key, formula] : Family::entries_of(packing.rule.get("sizes"))) {
    if (const std::optional<int64_t> size = packing.wholes.front()->formulas->size(formula)) sizes.set(key, *size);
  }
  Value steps = packing.rule.at("steps");
  if (direction == Direction::backward && steps.item(0).has("split")) {
    // transformers joins whatever lengths it finds. Sizes that no config has say so.
    const Value parts = Value::list(std::vector<Value>(packing.pieces.size(), "any"));
    steps = Value::list(
        {Value::dict({{"split", Value::dict({{"axis", steps.item(0).at("split").at("axis")}, {"parts", parts}})}})});
  }
  std::vector<Value> turns;
  for (const int64_t at : packing.rule.has("rotary") ? packing.rule.at("rotary").as_dims() : Dims()) {
    const Value step = Value::dict({{"rotary", Value::dict({{"heads", "heads"}})}});
    const std::string pattern = pattern_of(packing.wholes.at(at));
    turns.push_back(Value::dict({{"match", pattern}, {"steps", Value::list({step})}, {"to", pattern}}));
  }
  const auto apply = [&](const std::vector<Value>& rules, Direction way) {
    if (!rules.empty()) translate(checkpoint, Rules(sizes).add(rules_file(rules), architecture.name), way, catalog);
  };
  if (direction == Direction::forward) apply(turns, Direction::backward);
  apply({Value::dict({{"match", patterns_of(packing.wholes)}, {"steps", steps}, {"to", patterns_of(packing.pieces)}})},
        direction);
  if (direction == Direction::backward) apply(turns, Direction::forward);
}

}  // namespace

Form saved_form(const Architecture& architecture) {
  Form form{.style = style::saved};
  for (const Packing& packing : architecture.packings) {
    if (!packing.rule.has("only_loaded")) form.in_pieces.insert(&packing);
  }
  return form;
}

bool change_form(Checkpoint& checkpoint, const Architecture& architecture, const Reading& reading, const Form& wanted,
                 Catalog& catalog) {
  std::unordered_map<std::string, std::string> new_names;
  std::set<const Packing*> present;
  for (const std::string& name : all_names(checkpoint)) {
    const std::optional<Place> place = reading.find(name);
    if (!place) continue;
    present.insert(place->entry->packing);
    if (std::string new_name = wanted.name_of(architecture, *place); new_name != name) new_names[name] = new_name;
  }
  bool has_changed = !new_names.empty();
  if (has_changed) {
    change_names(checkpoint,
                 [&](const std::string& name) { return new_names.contains(name) ? new_names.at(name) : name; });
  }
  for (const Packing& packing : architecture.packings) {
    const bool is_in_pieces = reading.form.in_pieces.contains(&packing);
    if (!present.contains(&packing) || is_in_pieces == wanted.in_pieces.contains(&packing)) continue;
    repack(checkpoint, architecture, packing, wanted, is_in_pieces ? Direction::backward : Direction::forward, catalog);
    has_changed = true;
  }
  return has_changed;
}

bool is_quantised(const Value& config, const Fit& fit, const std::vector<Tensor>& model) {
  if (!is_set(config.get("quantization_config"))) return false;
  const auto is_narrow = [](const Tensor& tensor) { return tensor.shape.size() > 1 && item_bytes(tensor.dtype) == 1; };
  const auto is_of_quantiser = [&](size_t index) {
    return matches_glob("*@(scale|weight?*|qweight|zero|g_idx|_blocks|SCB|code|_q|trellis)*",
                        model[index].name.substr(model[index].name.rfind('.') + 1)) ||
           contains(model[index].name, ".weight.");
  };
  return std::ranges::any_of(model, is_narrow) || std::ranges::any_of(fit.extra, is_of_quantiser);
}

void spare_float32(Checkpoint& checkpoint, const Fit& fit) {
  std::vector<std::string> spared;
  for (size_t index = 0; index < fit.reading.places.size(); ++index) {
    const std::optional<Place>& place = fit.reading.places[index];
    Tensor& tensor = checkpoint.main().tensors[index];
    if (!place || tensor.pieces.empty() || tensor.pieces.front().stored == tensor.dtype ||
        item_bytes(tensor.dtype) != 2)
      continue;
    const Entry& entry = place->entry->is_piece ? *place->entry->packing->wholes.front() : *place->entry;
    if (!entry.stays_float32 && !(entry.avoids_float16 && tensor.dtype == DType::float16)) continue;
    tensor.dtype = DType::float32;
    spared.push_back(tensor.name);
  }
  // The layers of multi-token prediction have no place in the table, but the same modules as the others.
  const auto module_of = [](const std::string& name) { return name.substr(name.find_last_of("0123456789") + 1); };
  std::set<std::string> modules;
  for (const std::string& name : spared) modules.insert(module_of(name));
  for (size_t index = 0; index < fit.reading.places.size() && !modules.empty(); ++index) {
    Tensor& tensor = checkpoint.main().tensors[index];
    if (!fit.reading.places[index] && is_castable(tensor.dtype) && modules.contains(module_of(tensor.name)) &&
        fit.architecture->ignores(tensor.name))
      tensor.dtype = DType::float32;
  }
  if (!spared.empty())
    checkpoint.notes.remark("transformers keeps some tensors in float32, and so does reshard: {}",
                            list_some(spared, 1));
}

}  // namespace reshard::family
