#include "formats/shared/dcp/folder_tree.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::dcp {

FolderTree FolderTree::of(const Checkpoint& checkpoint, const Catalog& catalog,
                          const std::function<Value(const StateDictWriter&)>& build) {
  FolderTree tree;
  tree.root = build({checkpoint, catalog, [&](const Tensor& tensor) {
                       tree.leaves.push_back({&tensor, !checkpoint.is_attached(tensor)});
                       return Value::tensor(tree.leaves.size() - 1);
                     }});
  return tree;
}

void suit_to_current_torch(const Value& optimizer, FolderTree& tree, Catalog& catalog, Notes& notes) {
  const Value adam_options = Value::dict({{"amsgrad", false},
                                          {"maximize", false},
                                          {"foreach", Value()},
                                          {"capturable", false},
                                          {"differentiable", false},
                                          {"fused", Value()},
                                          {"decoupled_weight_decay", false}});
  std::vector<std::string> added;
  for (Value group : optimizer.at("param_groups").items()) {
    if (!group.has("betas") || !group.has("eps")) continue;
    if (group.at("betas").is_sequence()) group.set("betas", Value::tuple(group.at("betas").items()));
    for (const auto& [option, value] : adam_options.entries()) {
      if (group.has(option)) continue;
      group.set(option, value);
      if (std::ranges::find(added, option.as_text()) == added.end()) added.push_back(option.as_text());
    }
  }
  if (!added.empty())
    notes.remark("torch's defaults are used for the Adam options that the source lacks: {}", join(added, ", "));
  if (optimizer.at("param_groups").empty())
    notes.remark("the source has no parameter groups, so leave 'param_groups' out of what dcp.load is given");
  for (const auto& entry : optimizer.at("state").entries()) {
    Value slots = entry.second;
    if (!slots.get("step").is_number()) continue;
    tree.leaves.push_back(
        {&tree.made.emplace_back(counter_as_tensor(tensor_of_number(slots.at("step"), catalog), catalog)), false});
    slots.set("step", Value::tensor(tree.leaves.size() - 1));
  }
}

}  // namespace reshard::dcp
