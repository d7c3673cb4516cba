#include "formats/hf/config.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/trainer_tree.hpp"
#include "transform/rules/placement.hpp"

namespace reshard::per_rank {
namespace {

/// A rule that joins the slices again without the config.
Value joining_rule(const Rule& rule, const Rules& rules) {
  Value entry = Value::dict({{"match", rule.match}, {"split", rule.split}});
  Value parts = Value::list();
  for (const Value& part : rule.parts) parts.push_back(rules.size(part));
  if (!parts.empty()) entry.set("parts", parts);
  return entry;
}

Checkpoint slices_of_rank(const Checkpoint& checkpoint, const Rules& rules, int rank, int degree) {
  Checkpoint own{.state = state_of_shard(checkpoint, rank), .attached = checkpoint.attached};
  own.main().extras = checkpoint.main().extras;
  own.main().optimizer() = {.groups = checkpoint.main().optimizer().groups,
                            .other_slots = checkpoint.main().optimizer().other_slots,
                            .other_keys = checkpoint.main().optimizer().other_keys};
  const auto cut = [&](const std::vector<Tensor>& tensors, std::vector<Tensor>& slices) {
    for (const Tensor& tensor : tensors) {
      if (auto part = slice_for_rank(tensor, rules.placing(tensor), rules, rank, degree))
        slices.push_back(std::move(*part));
    }
  };
  cut(checkpoint.main().tensors, own.main().tensors);
  cut(checkpoint.main().optimizer().tensors, own.main().optimizer().tensors);
  const TensorIndex model(own.main().tensors);
  for (Tensor& tensor : own.main().tensors) {
    const Tensor* first = model.find(tensor.tied_to);
    if (first == nullptr || first->pieces != tensor.pieces) tensor.tied_to.clear();
  }
  for (ParameterGroup& group : own.main().optimizer().groups) {
    std::erase_if(group.parameters, [&](const std::string& name) { return model.find(name) == nullptr; });
    group.options = group.options.without({"param_names"});
  }
  return own;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  if (checkpoint.main().tensors.empty()) throw input_error("has no model, whose names the rules go by");
  check_state_follows_parameters(checkpoint);
  constexpr int64_t highest_degree = 65536;
  const int64_t asked = target.count("tp").value_or(target.shards);
  if (asked > highest_degree) throw usage_error("--tp expects a number from 1 to {}, found {}", highest_degree, asked);
  const auto degree = static_cast<int>(asked);
  Rules rules(hf::config_of(checkpoint, target.catalog));
  rules.add(target.rules);
  Value joining = Value::list();
  for (const Rule& rule : rules.all()) {
    if (!rule.split.is_none()) joining.push_back(joining_rule(rule, rules));
  }
  const Value own_rules = Value::dict({{"version", 1}, {"rules", joining}});

  Layout layout{.claims = {"rank+([0-9]).pt"}, .shards = degree};
  for (int rank = 0; rank < degree; ++rank) {
    const auto own = std::make_shared<const Checkpoint>(slices_of_rank(checkpoint, rules, rank, degree));
    const auto build = [own, own_rules](const StateDictWriter& writer) {
      return with_part(build_tree(writer, arrangement_of({TreePath{"model"}, TreePath{"optimizer"}})), {rules_key},
                       own_rules);
    };
    layout.files.emplace_back(file_of_whole_tensors(fmt::format("rank{}.pt", rank), *own, target.catalog, build))
        .shard = rank;
  }
  note_shard_state(layout.notes, checkpoint, degree);
  return layout;
}

}  // namespace reshard::per_rank
