#include "family/transformers/fit.hpp"

#include <algorithm>

#include "family/family.hpp"

namespace reshard::family {
namespace {

/// A tensor in memory that the config allows.
struct Slot {
  Place place;
  bool is_present = false;
  bool is_needed = true;
};

class Fitter {
 public:
  Fitter(Fit& fit, const Value& config, const std::vector<Tensor>& model)
      : fit_(fit), config_(config), model_(model), is_wanted_(model.size()), budget_(4 * std::ssize(model) + 50'000) {
    for (size_t index = 0; index < model.size(); ++index) {
      const std::optional<Place>& place = fit.reading.places[index];
      if (!place || !by_place_.emplace(*place, index).second) continue;
      is_wanted_[index] = place->entry->patterns[0].ends_with('*');
      if (!place->entry->is_piece) continue;
      int64_t& count = stack_lengths_[{place->entry->packing->wholes.front(), place->numbers}];
      count = std::max(count, std::min(place->expert, budget_) + 1);
    }
  }

  void run() {
    for (const Block& block : fit_.architecture->blocks) walk(block, {});
    for (const TieRule& rule : fit_.architecture->ties) add_ties(rule);
    for (const Entry& entry : fit_.architecture->entries) {
      for (const Slot& slot : slots_[&entry]) {
        if (!slot.is_present) (slot.is_needed ? fit_.missing : fit_.left_out).push_back(slot.place);
      }
    }
    std::ranges::stable_sort(fit_.missing, {}, &Place::numbers);
    for (size_t index = 0; index < model_.size() && budget_ > 0; ++index) {
      if (!is_wanted_[index])
        (fit_.architecture->ignores(model_[index].name) ? fit_.ignored : fit_.extra).push_back(index);
    }
  }

 private:
  /// Where the config does not tell how long a list of modules is, the tensors do.
  [[nodiscard]] int64_t length_as_found(const Block& block, const Dims& numbers) const {
    const std::string& pattern = block.entries.front()->patterns[0];
    const std::string start = pattern.substr(0, pattern.find({'{', static_cast<char>('i' + numbers.size())}) + 1);
    int64_t length = 0;
    for (const auto& [place, index] : by_place_) {
      const Entry& whole = place.entry->is_piece ? *place.entry->packing->wholes.front() : *place.entry;
      if (whole.patterns[0].starts_with(start) && std::equal(numbers.begin(), numbers.end(), place.numbers.begin()))
        length = std::max(length, std::min(place.numbers[numbers.size()], budget_) + 1);
    }
    return length;
  }

  [[nodiscard]] bool is_in_pieces(const Entry& entry) const {
    return fit_.reading.form.in_pieces.contains(entry.packing);
  }

  [[nodiscard]] bool has(const Entry& entry, const Dims& numbers) const {
    return is_in_pieces(entry) ? stack_lengths_.contains({entry.packing->wholes.front(), numbers})
                               : by_place_.contains({&entry, numbers});
  }

  void walk(const Block& block, const Dims& numbers) {
    const Formulas& formulas = *block.entries.front()->formulas;
    if (numbers.size() < block.counts.size()) {
      const std::optional<int64_t> known = formulas.size(block.counts[numbers.size()], numbers);
      const int64_t count = known ? *known : length_as_found(block, numbers);
      Dims longer = numbers;
      for (longer.push_back(0); longer.back() < count && --budget_ > 0; ++longer.back()) walk(block, longer);
      return;
    }
    const auto is_there = [&](const Entry* entry) { return has(*entry, numbers); };
    if (!formulas.holds(block.condition, numbers).value_or(std::ranges::any_of(block.entries, is_there))) return;
    for (const Entry* entry : block.entries) {
      slots_[entry].push_back({{entry, numbers}, is_there(entry), !entry->is_optional});
      if (!is_in_pieces(*entry)) {
        take({entry, numbers});
      } else if (entry == entry->packing->wholes.front() && is_there(entry)) {
        take_pieces(*entry, numbers);
      }
    }
  }

  bool take(const Place& place) {
    const auto found = by_place_.find(place);
    if (found == by_place_.end()) return false;
    is_wanted_[found->second] = true;
    if (!fits(model_[found->second].shape, Architecture::shape_of(*place.entry, place.numbers)))
      fit_.misshapen.push_back(found->second);
    return true;
  }

  void take_pieces(const Entry& whole, const Dims& numbers) {
    int64_t count = stack_lengths_.at({&whole, numbers});
    const std::optional<Lengths> lengths = Architecture::shape_of(whole, numbers);
    if (lengths && whole.packing->rule.at("steps").item(0).has("unstack")) count = lengths->front().value_or(count);
    for (int64_t expert = 0; expert < count && --budget_ > 0; ++expert) {
      for (const Entry* piece : whole.packing->pieces) {
        if (!take({piece, numbers, expert})) fit_.missing.push_back({piece, numbers, expert});
      }
    }
  }

  [[nodiscard]] std::string name_of(const Slot& slot) const {
    const auto found = by_place_.find(slot.place);
    return found != by_place_.end() ? model_[found->second].name
                                    : fit_.reading.form.name_of(*fit_.architecture, slot.place);
  }

  void add_ties(const TieRule& rule) {
    const std::optional<bool> holds = rule.formulas->holds(rule.condition);
    const bool is_chosen = rule.condition != true;
    // transformers 4 has the head of a FLAN-T5 apart, as its config says.
    const bool is_own_head =
        !is_chosen && config_.get("tie_word_embeddings") == false && rule.copy->patterns[0].ends_with("lm_head.weight");
    std::vector<Slot>& copies = slots_[rule.copy];
    std::vector<Slot>& originals = slots_[rule.original];
    if (holds == false || is_own_head || originals.empty()) return;
    const std::optional<int64_t> cycle =
        rule.copy == rule.original ? rule.formulas->size(rule.cycle) : std::ssize(originals);
    if (!cycle || *cycle < 1 || (rule.condition.is_none() && rule.copy->is_optional)) return;
    for (size_t at = 0; at < copies.size() && (at == 0 || !rule.is_only_first); ++at) {
      Slot& copy = copies[at];
      Slot& original = originals[at % *cycle];
      if (&copy == &original) continue;
      copy.is_needed = false;
      if (copy.is_present && is_chosen) original.is_needed = false;
      if (!is_in_pieces(*rule.copy) && !is_in_pieces(*rule.original))
        fit_.ties.push_back({name_of(original), name_of(copy), holds.has_value(), is_chosen});
    }
  }

  Fit& fit_;
  const Value& config_;
  const std::vector<Tensor>& model_;
  std::map<Place, size_t> by_place_;
  std::map<Place, int64_t> stack_lengths_;  ///< By the first whole of each packing that is there in pieces.
  std::map<const Entry*, std::vector<Slot>> slots_;
  std::vector<bool> is_wanted_;
  int64_t budget_;  ///< A config may ask for any number of layers.
};

/// FSDP2 puts its name before that of the class.
std::string class_named_in(const Value& config) {
  const Value classes = config.get("architectures");
  if (!classes.is_sequence() || classes.empty() || !classes.item(0).is_text()) return "";
  const std::string& name = classes.item(0).as_text();
  return name.substr(name.starts_with("FSDP") ? 4 : 0);
}

std::vector<Fit> ranked_fits(const Value& table, const Value& config, const std::vector<Tensor>& model,
                             bool seeks_wrapper) {
  std::vector<Fit> all;
  for (const auto& entry : table.at("classes").entries()) {
    const auto architecture = std::make_shared<const Architecture>(table, entry.first.as_text(), config);
    all.emplace_back(architecture, config, model, seeks_wrapper ? wrapper_in(*architecture, model) : "");
  }
  const Value roles = table.get("roles");
  std::ranges::stable_sort(all, {}, [&](const Fit& fit) {
    const std::string& name = fit.architecture->name;
    return std::tuple(fit.count_of_faults(), fit.ignored.size(), (fit.reading.form.style & style::other_prefix) != 0,
                      fit.reading.form.wrapper.size(), name != class_named_in(config),
                      roles.get("causal") != name && roles.get("seq2seq") != name);
  });
  return all;
}

}  // namespace

Fit::Fit(std::shared_ptr<const Architecture> its_architecture, const Value& config, const std::vector<Tensor>& model,
         const std::string& wrapper)
    : architecture(std::move(its_architecture)), reading(*architecture, model, wrapper) {
  Fitter(*this, config, model).run();
}

std::optional<Fit> Fit::of(const Value& config, const std::vector<Tensor>& model) {
  const Value table = table_of(config.get("model_type"));
  const std::string named = class_named_in(config);
  if (table.is_none() ||
      (table.has("not_built") && std::ranges::count(table.at("not_built").items(), Value(named)) != 0))
    return std::nullopt;
  if (table.at("classes").has(named))
    return Fit(std::make_shared<const Architecture>(table, named, config), config, model);
  Fit best = std::move(ranked_fits(table, config, model, false).front());
  best.is_guessed = true;
  return best;
}

std::vector<Fit> Fit::all_of(const Value& config, const std::vector<Tensor>& model) {
  const Value table = table_of(config.get("model_type"));
  return table.is_none() ? std::vector<Fit>() : ranked_fits(table, config, model, true);
}

}  // namespace reshard::family
