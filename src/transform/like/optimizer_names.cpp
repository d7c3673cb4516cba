#include <algorithm>

#include "base/text.hpp"
#include "transform/like/like.hpp"

namespace reshard {

void name_ids_after(Part& part, const Optimizer& named, std::string_view whose, Notes& notes) {
  Optimizer& optimizer = part.optimizer();
  if (optimizer.naming != Optimizer::Naming::ids || named.naming != Optimizer::Naming::known) return;
  const auto lists_of = [](const Optimizer& one) {
    std::vector<std::vector<std::string>> lists;
    for (const ParameterGroup& group : one.groups) {
      if (!group.parameters.empty()) lists.push_back(group.parameters);
    }
    return lists;
  };
  const auto ids = lists_of(optimizer);
  const auto names = lists_of(named);
  if (!std::ranges::equal(ids, names, {}, std::ranges::size, std::ranges::size)) return;
  std::unordered_map<std::string, std::string> name_of_id;
  for (size_t g = 0; g < ids.size(); ++g) {
    for (size_t i = 0; i < ids[g].size(); ++i) name_of_id[ids[g][i]] = names[g][i];
  }
  const TensorIndex model(part.tensors);
  const auto fits = [&](const Tensor& slot) {
    const Tensor* parameter = model.find(name_of_id[slot.name]);
    return parameter != nullptr && (slot.shape.empty() || slot.shape == parameter->shape);
  };
  if (!optimizer.other_slots.empty() || !std::ranges::all_of(optimizer.tensors, fits)) return;
  for (Tensor& slot : optimizer.tensors) slot.name = name_of_id.at(slot.name);
  for (ParameterGroup& group : optimizer.groups) {
    for (std::string& name : group.parameters) name = name_of_id.at(name);
  }
  optimizer.naming = Optimizer::Naming::known;
  notes.guessed(
      "the optimizer's ids are named after the groups of {}, which have the same sizes and shapes; "
      "--optimizer-names names the source's",
      whose);
}

}  // namespace reshard
