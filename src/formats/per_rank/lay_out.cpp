#include <algorithm>

#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/further_parts.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/row_shards.hpp"
#include "pytorch/trainer_tree.hpp"
#include "transform/rules/placement.hpp"

namespace reshard::per_rank {
namespace {

/// A rule that joins the slices again without the config.
Value joining_rule(const Rule& rule, const Rules& rules) {
  Value entry = Value::dict({{"match", rule.match.front().text()}, {"split", rule.split}});
  Value parts = Value::list();
  for (const Value& part : rule.parts) parts.push_back(rules.size(part));
  if (!parts.empty()) entry.set("parts", parts);
  return entry;
}

void keep_slices_of_rank(Part& part, const Rules& rules, int rank, int degree) {
  const auto cut = [&](std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : std::exchange(tensors, {})) {
      if (auto own = slice_for_rank(tensor, rules.placing(tensor), rules, rank, degree))
        tensors.push_back(std::move(*own));
    }
  };
  cut(part.tensors);
  const TensorIndex model(part.tensors);
  for (Tensor& tensor : part.tensors) {
    const Tensor* first = model.find(tensor.tied_to);
    if (first == nullptr || first->pieces != tensor.pieces) tensor.tied_to.clear();
  }
  for (Optimizer& optimizer : part.optimizers) {
    cut(optimizer.tensors);
    for (ParameterGroup& group : optimizer.groups) {
      std::erase_if(group.parameters, [&](const std::string& name) { return model.find(name) == nullptr; });
      group.options = group.options.without({"param_names"});
    }
  }
  part.working_copies.clear();
}

/// A further model that the rules do not place stays whole on each rank.
Checkpoint slices_of_rank(const Checkpoint& checkpoint, const Rules& rules, int rank, int degree,
                          const Catalog& catalog) {
  Checkpoint own{.parts = checkpoint.parts, .state = state_of_shard(checkpoint, rank), .attached = checkpoint.attached};
  const auto is_placed = [&](const Tensor& tensor) { return rules.find_placing(tensor.name) != nullptr; };
  for (Part& part : own.parts) {
    if (&part == &own.main() || std::ranges::all_of(part.tensors, is_placed))
      keep_slices_of_rank(part, rules, rank, degree);
  }
  fold_into_state(own, catalog);
  return own;
}

/// The tree of one file. It is None if the checkpoint has lost that part.
Value tree_of_set(const StateDictWriter& writer, const Value& set, int rank) {
  const Value state = state_of_shard(writer.checkpoint, rank);
  if (set.has("key")) return writer.attached(state.get(set.at("key")));
  const Value tree = build_tree(writer, set.at("tree"), entries_under(state, set.at("tree").at("state_keys")));
  return tree.empty() ? Value() : tree;
}

Layout lay_out_sets(const Checkpoint& checkpoint, const Value& sets, const Target& target) {
  Layout layout{.shards = target.shards};
  const Catalog& catalog = target.catalog;
  for (const Value& set : sets.items()) {
    const RankedName name{set.at("prefix").as_text(), set.at("suffix").as_text()};
    layout.claims.push_back(name.glob());
    if (tree_of_set({checkpoint, catalog, [](const Tensor&) { return Value::tensor(0); }}, set, 0).is_none()) continue;
    const Value& sharding = set.at("sharding");
    const auto shards = sharding.is_none()
                            ? nullptr
                            : std::make_shared<const RowShards>(
                                  sharding, target.shards,
                                  group_size_for(sharding, target.shards, target.count("fsdp-size")), target.catalog);
    for (int rank = 0; rank < target.shards; ++rank) {
      const auto build = [set, rank](const StateDictWriter& writer) { return tree_of_set(writer, set, rank); };
      const auto file = [=, &checkpoint, &catalog] { return shards->file(checkpoint, catalog, rank, build); };
      layout.files.push_back(shards ? OutputFile{name.of(rank), file}
                                    : file_of_whole_tensors(name.of(rank), checkpoint, catalog, build));
      layout.files.back().shard = rank;
    }
  }
  note_shard_state(layout.notes, checkpoint, target.shards);
  return layout;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const Value* native = checkpoint.native_of(format.name, native_version);
  if (native != nullptr && target.rules.is_none() && !target.settings.has("tp"))
    return lay_out_sets(checkpoint, native->at("sets"), target);
  if (checkpoint.main().tensors.empty()) throw input_error("has no model, and the rules need the names of its tensors");
  check_state_follows_parameters(checkpoint, checkpoint.main());
  constexpr int64_t highest_degree = 65536;
  const int64_t asked = target.count("tp").value_or(target.shards);
  if (asked > highest_degree) throw usage_error("--tp expects a number from 1 to {}, found {}", highest_degree, asked);
  const auto degree = static_cast<int>(asked);
  const Rules rules = family::rules_for(family::config_of(checkpoint, target.catalog), {target.rules});
  Value joining = Value::list();
  for (const Rule& rule : rules.all()) {
    if (!rule.split.is_none()) joining.push_back(joining_rule(rule, rules));
  }
  const auto has_holes = [](const Rule& rule) { return !rule.match.front().holes().empty(); };
  const Value own_rules =
      Value::dict({{"version", std::ranges::any_of(rules.all(), has_holes) ? 2 : 1}, {"rules", joining}});

  Layout layout{.claims = {"rank+([0-9]).pt"}, .shards = degree};
  for (int rank = 0; rank < degree; ++rank) {
    const auto own =
        std::make_shared<const Checkpoint>(slices_of_rank(checkpoint, rules, rank, degree, target.catalog));
    const auto build = [own, own_rules](const StateDictWriter& writer) {
      return with_part(build_tree(writer, arrangement_of({TreePath{"model"}, TreePath{"optimizer"}})), {rules_key},
                       own_rules);
    };
    layout.files.emplace_back(file_of_whole_tensors(fmt::format("rank{}.pt", rank), *own, target.catalog, build))
        .shard = rank;
  }
  note_shard_state(layout.notes, checkpoint, degree);
  const auto has_names = [](const ParameterGroup& group) { return group.options.has("param_names"); };
  for (const Optimizer& optimizer : checkpoint.main().optimizers) {
    if (std::ranges::any_of(optimizer.groups, has_names))
      layout.notes.dropped("the 'param_names' of the optimizer's groups, which a loaded optimizer has by itself");
  }
  return layout;
}

}  // namespace reshard::per_rank
