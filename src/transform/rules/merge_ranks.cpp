#include "transform/rules/merge_ranks.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model/value_walk.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/further_parts.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "transform/like/state_parts.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/placement.hpp"

namespace reshard {
namespace {

/// `copies` has null where a rank lacks the tensor.
class Merger {
 public:
  Merger(const Rules& rules, const Catalog& catalog) : rules_(rules), catalog_(catalog) {}

  Tensor merge(const std::vector<const Tensor*>& copies, const Rule& rule) {
    const Tensor& first = *copies.front();
    if (rule.split == "replicated" || (!first.slot.empty() && first.shape.empty())) return replicated(copies, rule);
    for (size_t rank = 1; rank < copies.size(); ++rank) {
      if ((copies[rank] == nullptr) == (rule.split == "first")) continue;
      throw input_error("tensor-parallel rank {} {} '{}', which contradicts the rule {}", rank,
                        copies[rank] == nullptr ? "lacks" : "also has", first.key(), rule.label);
    }
    if (rule.split == "first") return first;
    std::vector<std::vector<Tensor>> by_part(std::max<size_t>(rule.parts.size(), 1));
    for (const Tensor* copy : copies) {
      auto part = by_part.begin();
      for (Tensor& own : rules_.parts_of(*copy, rule)) (part++)->push_back(std::move(own));
    }
    std::vector<Tensor> parts;
    for (const std::vector<Tensor>& of_ranks : by_part) parts.push_back(concatenate(of_ranks, rule.axis()));
    Tensor whole = concatenate(parts, rule.axis());
    whole.tied_to = first.tied_to;
    return whole;
  }

  /// `lists` has each rank's slices.
  std::vector<Tensor> merge_all(const std::vector<const std::vector<Tensor>*>& lists) {
    std::vector<TensorIndex> indices;
    for (const std::vector<Tensor>* list : lists) {
      indices.emplace_back(*list);
      for (const Tensor& tensor : *list) {
        if (indices.front().find(tensor.key()) == nullptr)
          throw input_error("tensor-parallel rank {} has '{}', which rank 0 lacks; is it from another run?",
                            indices.size() - 1, tensor.key());
      }
    }
    std::vector<Tensor> merged;
    for (const Tensor& tensor : *lists.front()) {
      std::vector<const Tensor*> copies;
      for (const TensorIndex& index : indices) copies.push_back(index.find(tensor.key()));
      const Rule& rule = rules_.placing(tensor);
      merged.emplace_back(merge(copies, rule)).rule = rule.label;
    }
    return merged;
  }

 private:
  /// Values never decide how a tensor is split, but they can show that a rule is wrong.
  Tensor replicated(const std::vector<const Tensor*>& copies, const Rule& rule) {
    Tensor tensor = *copies.front();
    for (size_t rank = 1; rank < copies.size(); ++rank) {
      const Tensor* copy = copies[rank];
      if (copy == nullptr) continue;
      if (tensor.slot == "step" && copy->number(catalog_) != tensor.number(catalog_)) {
        throw input_error("tensor-parallel ranks 0 and {} differ in '{}'; is a file from another step?", rank,
                          tensor.key());
      }
      if (copy->shape != tensor.shape) {
        throw input_error(
            "'{}' is replicated by the rule {}, but tensor-parallel ranks 0 and {} hold different shapes; correct that "
            "with --rules",
            tensor.key(), rule.label, rank);
      }
      for (const auto* pieces : {&copy->pieces, &copy->replicas})
        tensor.replicas.insert(tensor.replicas.end(), pieces->begin(), pieces->end());
    }
    return tensor;
  }

  const Rules& rules_;
  const Catalog& catalog_;
};

std::vector<TreePath> places_of_parts(const Checkpoint& checkpoint) {
  std::vector<TreePath> places;
  for (const Part& part : checkpoint.parts) {
    places.push_back(part.place.path);
    for (const Optimizer& optimizer : part.optimizers) places.push_back(optimizer.place.path);
  }
  return places;
}

/// Whether the checksums show that all ranks have the same under a key of their state.
bool is_equal_on_all(const std::vector<Checkpoint>& ranks, const TreePath& path, const Catalog& catalog) {
  return std::ranges::all_of(ranks, [&](const Checkpoint& rank) {
    const auto same_tensor = [&](size_t i, size_t j) {
      return have_equal_content(ranks.front().attached.at(i).pieces, rank.attached.at(j).pieces, catalog) == true;
    };
    const Value* own = find_at(rank.state, path);
    return own != nullptr && !first_difference(*find_at(ranks.front().state, path), *own, same_tensor);
  });
}

/// As a frozen teacher may be. But a copy of the main model's slices is cut as those are, whatever its values.
bool is_whole_on_each(const std::vector<Checkpoint>& ranks, const Part& part, const Catalog& catalog) {
  const TensorIndex main(ranks.front().main().tensors);
  const auto is_like_main = [&](const Tensor& tensor) {
    return main.find(tensor.name) != nullptr && main.find(tensor.name)->shape == tensor.shape;
  };
  return !std::ranges::all_of(part.tensors, is_like_main) && is_equal_on_all(ranks, part.place.path, catalog);
}

/// Returns which of the parts are cut over the ranks.
std::vector<size_t> find_cut_parts(std::vector<Checkpoint>& ranks, Catalog& catalog) {
  for (Checkpoint& rank : ranks) take_further_parts(rank, catalog, &rank.notes);
  const Checkpoint& first = ranks.front();
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    if (places_of_parts(ranks[rank]) != places_of_parts(first))
      throw input_error("tensor-parallel ranks 0 and {} do not hold the same models and optimizers; use --only model",
                        rank);
  }
  for (const TreePath& path : places_of_other_optimizers(first)) {
    if (!is_equal_on_all(ranks, path, catalog))
      throw input_error(
          "does not tell which parameters the optimizer '{}' has, so its slices cannot be joined; use --only model",
          to_string(path));
  }
  std::vector<size_t> cut{0};
  for (size_t i = 1; i < first.parts.size(); ++i) {
    if (!is_whole_on_each(ranks, first.parts[i], catalog)) cut.push_back(i);
  }
  return cut;
}

/// The output has one state. What differs between the ranks is dropped by name, unless it may be slices of something.
void settle_state(std::vector<Checkpoint>& ranks, const std::vector<size_t>& cut, Catalog& catalog) {
  Checkpoint& first = ranks.front();
  const bool is_any_cut = size_bytes(first.main().tensors) != size_bytes(ranks.back().main().tensors);
  Value keys = Value::dict();
  for (Checkpoint& rank : ranks) {
    for (const auto& entry : rank.state.entries()) keys.set(entry.first, true);
    if (&rank == &first || rank.shard_state.empty()) continue;
    set_aside(Value::list(rank.shard_state), rank.attached, Fate::dropped, catalog);
    note_dropped_entries(first.notes, "the per-process state of the tensor-parallel ranks after the first",
                         rank.shard_state.front());
  }
  std::vector<Checkpoint> rests(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    rests[rank] = {.state = ranks[rank].state, .attached = ranks[rank].attached};
    const auto leave_out = [&](const StatePlace& place) {
      if (!place.path.empty()) rests[rank].state = without_part(rests[rank].state, place.path);
    };
    for (const size_t i : cut) {
      leave_out(first.parts[i].place);
      for (const Optimizer& optimizer : first.parts[i].optimizers) leave_out(optimizer.place);
    }
  }
  for (const auto& [key, unused] : keys.entries()) {
    if (is_equal_on_all(rests, {key}, catalog)) continue;
    if (std::ranges::none_of(rests, [&, &name = key](const Checkpoint& rest) { return rest.state.has(name); }))
      continue;
    const bool is_of_process = !is_any_cut || (key.is_text() && belongs_to_process(key.as_text()));
    for (const Checkpoint& rest : rests) {
      for (const auto& [position, path] : paths_of_tensors(rest.state.get(key), to_string(TreePath{key}))) {
        if (!is_of_process && !belongs_to_process(path) && rest.attached.at(position).count() > 1)
          throw input_error(
              "has '{}', which differs between the tensor-parallel ranks, and is not a model that rules could join; "
              "--only model reads the weights",
              path);
        set_aside(rest.attached.at(position), Fate::dropped, catalog);
      }
    }
    if (!is_rng_key(key))
      first.notes.dropped("{} of all tensor-parallel ranks but the first, since it differs between them",
                          describe(key));
  }
}

void leave_out_optimizer_unless_it_follows(std::vector<Checkpoint>& ranks) {
  std::string why;
  for (const Checkpoint& rank : ranks) {
    if (why.empty()) why = why_rules_do_not_fit(rank, rank.main()).value_or(rank.main().optimizer().unsupported);
  }
  for (Checkpoint& rank : ranks) {
    if (!why.empty()) rank.main().optimizer() = {.unsupported = why};
  }
}

void check_groups_agree(const std::vector<Checkpoint>& ranks) {
  const auto rates_of = [](const Checkpoint& rank) {
    Value rates = Value::list();
    for (const ParameterGroup& group : rank.main().optimizer().groups)
      rates.push_back(group.options.get("lr").is_number() ? group.options.at("lr") : Value());
    return rates;
  };
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    if (rates_of(ranks[rank]) != rates_of(ranks.front()))
      throw input_error("tensor-parallel ranks 0 and {} differ in their learning rates; is a file from another step?",
                        rank);
  }
}

}  // namespace

Checkpoint merge_ranks(std::vector<Checkpoint> ranks, const Rules& rules, Parts wanted, Catalog& catalog) {
  if (ranks.size() == 1) return std::move(ranks.front());
  Merger merger(rules, catalog);
  const auto merge = [&](const std::function<std::vector<Tensor>&(Checkpoint&)>& list_of) {
    std::vector<const std::vector<Tensor>*> lists;
    for (Checkpoint& rank : ranks) lists.push_back(&list_of(rank));
    list_of(ranks.front()) = merger.merge_all(lists);
  };
  Checkpoint& first = ranks.front();
  leave_out_optimizer_unless_it_follows(ranks);
  check_groups_agree(ranks);
  const bool wants_state = wanted == Parts::all && first.main().optimizer().unsupported.empty();
  const std::vector<size_t> cut = wants_state ? find_cut_parts(ranks, catalog) : std::vector<size_t>{0};
  for (const size_t i : cut) {
    try {
      for (const Checkpoint& rank : ranks) check_state_follows_parameters(rank, rank.parts[i]);
      merge([&](Checkpoint& rank) -> auto& { return rank.parts[i].tensors; });
      for (size_t k = 0; k < first.parts[i].optimizers.size(); ++k)
        merge([&](Checkpoint& rank) -> auto& { return rank.parts[i].optimizers[k].tensors; });
    } catch (const Error& error) {
      if (i == 0) throw;
      throw input_error("in '{}': {}", to_string(first.parts[i].place.path), error.problem());
    }
  }
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    first.notes.add(ranks[rank].notes);
    first.shards += ranks[rank].shards;
    for (const auto& [key, value] : first.state.entries()) {
      if (!key.is_text() || !is_progress_counter(key.as_text()) || !value.is_number() ||
          ranks[rank].state.get(key) == value)
        continue;
      throw input_error("tensor-parallel ranks 0 and {} differ in {}; is a file from another step?", rank,
                        describe(key));
    }
  }
  if (wants_state) settle_state(ranks, cut, catalog);
  fold_into_state(first, catalog);
  const Value state = first.state;
  for (const auto& entry : state.entries()) {
    if (!is_rng_key(entry.first)) continue;
    first.state = first.state.without({entry.first.as_text()});
    first.notes.dropped("{}, which belongs to one tensor-parallel rank", describe(entry.first));
  }
  for (const Checkpoint& rank : ranks) {
    for (const Tensor& copy : rank.main().working_copies) set_aside(copy, Fate::working_copy, catalog);
  }
  first.main().working_copies.clear();
  first.native = {};
  return std::move(first);
}

}  // namespace reshard
