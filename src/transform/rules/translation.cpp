#include "transform/rules/translation.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "transform/naming.hpp"
#include "transform/rules/placement.hpp"

namespace reshard {
namespace {

/// A rule as it runs in one direction, or all the rules that `join` their tensors.
struct Mapping {
  std::string label;
  std::vector<Pattern> inputs;
  std::vector<RuleStep> steps;
  std::vector<Pattern> outputs;  ///< None if the tensors are dropped.
  const char* input_hole = match_hole;
  const char* output_hole = to_hole;

  void reverse() {
    std::swap(inputs, outputs);
    std::swap(input_hole, output_hole);
    std::ranges::reverse(steps);
    for (RuleStep& step : steps) step = step.inverse();
  }
};

bool are_joined(const Rule& a, const Rule& b) {
  return !a.join.is_none() && a.join == b.join && !a.drop && !b.drop &&
         std::ranges::equal(a.to, b.to, {}, &Pattern::text, &Pattern::text);
}

Mapping mapping_of(const std::vector<const Rule*>& joined) {
  const Rule& first = *joined.front();
  if (joined.size() == 1) return {first.label, first.match, first.steps, first.to};
  Mapping mapping{.label = first.label, .outputs = first.to};
  for (const Rule* rule : joined) {
    for (const RuleStep& step : rule->steps) mapping.steps.emplace_back(step).only_for = std::ssize(mapping.inputs);
    mapping.inputs.push_back(rule->match.front());
  }
  mapping.steps.push_back({.kind = RuleStep::Kind::split,
                           .is_inverse = true,
                           .axis = static_cast<size_t>(first.join.as_integer()),
                           .hole = match_hole,
                           .parts = std::vector<Value>(joined.size(), 1),
                           .count = 1,
                           .may_be_uneven = true});
  return mapping;
}

class Translator {
 public:
  Translator(const Rules& rules, Direction direction, Catalog& catalog, Notes& notes)
      : config_(rules.config()), direction_(direction), catalog_(catalog), notes_(notes) {
    for (const Rule& rule : rules.all()) {
      if (direction == Direction::forward ? rule.translates() : !rule.to.empty()) add(rule, rules.all());
    }
  }

  void translate(const Checkpoint& checkpoint, Part& part) {
    const std::vector<std::string> names = all_names(part);
    if (std::ranges::none_of(names, [&](const std::string& name) { return find(name).has_value(); })) return;
    check_state_follows_parameters(checkpoint, part);
    note_dropped(names);
    new_names_.clear();
    lengths_.clear();
    apply(part.tensors);
    for (Optimizer& optimizer : part.optimizers) {
      if (!optimizer.other_slots.empty())
        throw input_error("has optimizer state that is not a tensor, to which rules do not apply; use --only model");
      apply(optimizer.tensors);
      regroup(optimizer.groups);
    }
    part.extras = part.extras.shallow_copy();
    part.extras.set_attributes({});
    part.working_copies.clear();
  }

 private:
  /// One of a mapping's inputs.
  struct Entrance {
    size_t mapping;
    size_t input;
  };
  struct Match {
    size_t mapping;
    Captures captures;
  };
  /// The tensors that go through a mapping together: those of one slot that differ only in the holes that it joins.
  struct Batch {
    std::optional<Match> match;  ///< Without those holes. Nothing for a tensor that stays as it is.
    Bundle tensors;
    std::vector<Tensor> results;
  };

  void add(const Rule& rule, const std::vector<Rule>& all) {
    std::vector<const Rule*> joined;
    for (const Rule& other : all) {
      if (&other == &rule || are_joined(rule, other)) joined.push_back(&other);
    }
    const auto [known, is_new] = mapping_by_rule_.try_emplace(joined.front(), mappings_.size());
    if (is_new) {
      Mapping& mapping = mappings_.emplace_back(mapping_of(joined));
      if (direction_ == Direction::backward) mapping.reverse();
      if (direction_ == Direction::forward && rule.drop) mapping.outputs.clear();
    }
    for (size_t input = 0; input < mappings_[known->second].inputs.size(); ++input) {
      if (direction_ == Direction::backward || joined.size() == 1 || joined[input] == &rule)
        entrances_.push_back({known->second, input});
    }
  }

  [[nodiscard]] std::optional<Match> find(const std::string& name) const {
    for (const auto& [index, input] : entrances_) {
      const Mapping& mapping = mappings_[index];
      std::optional<Captures> captures = mapping.inputs[input].match(name);
      if (!captures) continue;
      if (mapping.inputs.size() > 1) captures->numbers[mapping.input_hole] = static_cast<int64_t>(input);
      return Match{index, std::move(*captures)};
    }
    return std::nullopt;
  }

  void note_dropped(const std::vector<std::string>& names) {
    std::vector<std::string> dropped;
    for (const std::string& name : names) {
      if (const auto match = find(name); match && mappings_[match->mapping].outputs.empty()) dropped.push_back(name);
    }
    if (!dropped.empty()) notes_.dropped("{}, as the rules say", list_some(dropped));
  }

  /// In the order of their first tensors.
  [[nodiscard]] std::vector<Batch> batches_of(std::vector<Tensor> tensors) const {
    std::vector<Batch> batches;
    std::map<std::tuple<size_t, Captures, std::string>, size_t> positions;
    for (Tensor& tensor : tensors) {
      std::optional<Match> match = find(tensor.name);
      if (match && mappings_[match->mapping].outputs.empty()) set_aside(tensor, Fate::dropped, catalog_);
      if (!match) {
        batches.emplace_back().results.push_back(std::move(tensor));
        continue;
      }
      const Bundle::key_type numbers = match->captures.numbers;
      for (const RuleStep& step : mappings_[match->mapping].steps) {
        if (step.joins()) match->captures.numbers.erase(step.hole);
      }
      const auto [position, is_new] =
          positions.try_emplace({match->mapping, match->captures, tensor.slot}, batches.size());
      if (is_new) batches.push_back({match});
      batches[position->second].tensors[numbers] = std::move(tensor);
    }
    return batches;
  }

  void run(Batch& batch) {
    const Mapping& mapping = mappings_[batch.match->mapping];
    std::vector<std::string> old_names;
    for (const auto& entry : batch.tensors) old_names.push_back(entry.second.name);
    Bundle bundle = mapping.outputs.empty() ? Bundle() : std::move(batch.tensors);
    Captures captures = batch.match->captures;
    if (!bundle.empty()) {
      const Pattern& first = mapping.outputs.front();
      const std::string name = first.holes().empty() ? first.fill(captures) : first.text();
      const StepContext context{config_,  mapping.label, name,
                                catalog_, notes_,        lengths_[{batch.match->mapping, captures}]};
      for (const RuleStep& step : mapping.steps) bundle = apply_step(step, std::move(bundle), context);
    }
    const auto names = std::make_shared<std::vector<std::string>>();
    for (auto& [numbers, tensor] : bundle) {
      captures.numbers = numbers;
      tensor.name = mapping.outputs[mapping.outputs.size() > 1 ? numbers.at(mapping.output_hole) : 0].fill(captures);
      if (tensor.rule != mapping.label) tensor.rule += (tensor.rule.empty() ? "" : ", ") + mapping.label;
      names->push_back(tensor.name);
      batch.results.push_back(std::move(tensor));
    }
    for (const std::string& name : old_names) new_names_.emplace(name, names);
  }

  /// Counters come last, since only the other tensors tell how long a stack is.
  void apply(std::vector<Tensor>& tensors) {
    std::vector<Batch> batches = batches_of(std::exchange(tensors, {}));
    for (const bool takes_scalars : {false, true}) {
      for (Batch& batch : batches) {
        if (batch.tensors.empty() || batch.tensors.begin()->second.shape.empty() != takes_scalars) continue;
        run(batch);
        batch.tensors.clear();
      }
    }
    std::set<std::pair<std::string, std::string>> keys;
    for (Batch& batch : batches) {
      for (Tensor& tensor : batch.results) {
        if (!keys.emplace(tensor.name, tensor.slot).second)
          throw input_error("the rules give two tensors the name '{}'; give each of their rules a 'join' to fuse them",
                            tensor.name);
        tensors.push_back(std::move(tensor));
      }
    }
    // A tie lasts if both names still have the same pieces.
    for (Tensor& tensor : tensors) {
      if (std::exchange(tensor.tied_to, "").empty()) continue;
      const auto first = std::ranges::find(tensors, tensor.pieces, &Tensor::pieces);
      if (&*first != &tensor) tensor.tied_to = first->name;
    }
  }

  void regroup(std::vector<ParameterGroup>& groups) {
    std::vector<Tensor> without_tensors;  // They go through the rules as counters, for their names alone.
    for (const ParameterGroup& group : groups) {
      for (const std::string& name : group.parameters) {
        if (!new_names_.contains(name) && find(name)) without_tensors.push_back({name, "step"});
      }
    }
    apply(without_tensors);
    std::map<std::string, const ParameterGroup*> group_of;
    for (ParameterGroup& group : groups) {
      for (const std::string& old : std::exchange(group.parameters, {})) {
        const std::vector<std::string> same{old};
        for (const std::string& name : new_names_.contains(old) ? *new_names_.at(old) : same) {
          const auto [known, is_new] = group_of.emplace(name, &group);
          if (known->second != &group)
            throw input_error("the parts of '{}' are in different optimizer groups; use --only model", name);
          if (is_new) group.parameters.push_back(name);
        }
      }
      group.options = group.options.without({"param_names"});
    }
  }

  const Value& config_;
  Direction direction_;
  Catalog& catalog_;
  Notes& notes_;
  std::vector<Mapping> mappings_;
  std::map<const Rule*, size_t> mapping_by_rule_;
  std::vector<Entrance> entrances_;  ///< In the order in which they are tried.
  std::map<std::string, std::shared_ptr<const std::vector<std::string>>> new_names_;
  std::map<std::pair<size_t, Captures>, std::map<std::string, int64_t>> lengths_;
};

}  // namespace

void translate(Checkpoint& checkpoint, const Rules& rules, Direction direction, Catalog& catalog) {
  Translator translator(rules, direction, catalog, checkpoint.notes);
  for (Part& part : checkpoint.parts) translator.translate(checkpoint, part);
}

}  // namespace reshard
