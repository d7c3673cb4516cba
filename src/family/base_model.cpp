#include "family/base_model.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/family.hpp"
#include "transform/naming.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {
namespace {

/// Equal for the names that one tensor has in memory and on disk.
std::string essence_of(const std::string& name, const Value& usual) {
  std::vector<std::string> parts = split(name, '.');
  std::erase_if(parts,
                [&](const std::string& part) { return matches_glob(usual.at("moved_modules").as_text(), part); });
  for (std::string& part : parts) {
    if (usual.at("renamed_modules").has(part)) part = usual.at("renamed_modules").at(part).as_text();
  }
  return join(parts, ".");
}

}  // namespace

void take_names_of(Checkpoint& checkpoint, const Outline& base, Catalog& catalog) {
  const Value any = Family::of({}).data;
  const Value& usual = any.at("usual_names");
  const auto has_experts = [&](const std::vector<Tensor>& model, const char* kind) {
    return std::ranges::any_of(model,
                               [&](const Tensor& one) { return matches_glob(usual.at(kind).as_text(), one.name); });
  };
  if (has_experts(checkpoint.main().tensors, "fused_experts") && has_experts(base.tensors, "single_experts"))
    translate(checkpoint, Rules({}).add(any.at("unfusing"), "experts"), Direction::forward, catalog);

  const TensorIndex own(checkpoint.main().tensors);
  const TensorIndex wanted(base.tensors);
  std::map<std::string, std::array<std::vector<std::string>, 2>> by_essence;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (wanted.find(tensor.name) == nullptr) by_essence[essence_of(tensor.name, usual)][0].push_back(tensor.name);
  }
  for (const Tensor& tensor : base.tensors) {
    if (own.find(tensor.name) == nullptr) by_essence[essence_of(tensor.name, usual)][1].push_back(tensor.name);
  }
  std::map<std::string, std::string> new_names;
  for (const auto& [essence, names] : by_essence) {
    if (names[0].size() == 1 && names[1].size() == 1) new_names[names[0].front()] = names[1].front();
  }
  if (new_names.empty()) return;
  checkpoint.notes.remark("{} named as in the folder of --config, such as '{}'",
                          counted(std::ssize(new_names), "tensor") + (new_names.size() == 1 ? " is" : " are"),
                          new_names.begin()->second);
  change_names(checkpoint,
               [&](const std::string& name) { return new_names.contains(name) ? new_names.at(name) : name; });
}

}  // namespace reshard::family
