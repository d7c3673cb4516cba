#include "transform/flat_parameters.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "pytorch/tensor_tree.hpp"
#include "transform/reshape.hpp"

namespace reshard {
namespace {

using Members = std::vector<std::pair<std::string, Dims>>;

/// A parameter belongs to the innermost unit around it.
std::map<std::string, Members> members_by_flat(const Checkpoint& checkpoint, const Value& shapes) {
  std::map<std::string, Members> members;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (is_flat_parameter(tensor.name)) members[tensor.name];
  }
  if (members.empty() || shapes.is_none()) return members;
  const auto prefix_of = [](const std::string& flat) { return flat.substr(0, flat.rfind('.') + 1); };
  for (const auto& [key, shape] : shapes.entries()) {
    auto unit = members.end();
    for (auto flat = members.begin(); flat != members.end(); ++flat) {
      if (key.as_text().starts_with(prefix_of(flat->first)) &&
          (unit == members.end() || flat->first.size() > unit->first.size()))
        unit = flat;
    }
    if (unit == members.end())
      throw input_error("--param-shapes lists {}, which lies in no unit with a flat parameter", describe(key));
    unit->second.emplace_back(key.as_text(), shape.as_dims());
  }
  return members;
}

void expand(std::vector<Tensor>& tensors, const std::map<std::string, Members>& members, int shards) {
  std::vector<Tensor> expanded;
  for (Tensor& tensor : tensors) {
    const auto flat = members.find(tensor.name);
    if (flat == members.end()) {
      expanded.push_back(std::move(tensor));
      continue;
    }
    int64_t count = 0;
    for (const auto& member : flat->second) count = checked_add(count, count_of(member.second));
    if (!tensor.shape.empty() &&
        (tensor.shape.size() != 1 || tensor.count() < count || tensor.count() >= count + shards)) {
      throw input_error("'{}' has {} elements, but --param-shapes gives its unit {}; list each trained parameter once",
                        tensor.key(), tensor.count(), count);
    }
    int64_t first = 0;
    for (const auto& [name, shape] : flat->second) {
      expanded.push_back(
          tensor.shape.empty() ? tensor : unflatten(tensor, std::exchange(first, first + count_of(shape)), shape));
      expanded.back().name = name;
    }
  }
  tensors = std::move(expanded);
}

/// With `use_orig_params`, the parameters are there under their own names, and a flat one only repeats them.
void prefer_original_parameters(std::vector<Tensor>& model, std::map<std::string, Members>& members, Catalog& catalog) {
  std::erase_if(members, [&](const auto& unit) {
    const auto own = [&](const std::string& name) { return std::ranges::find(model, name, &Tensor::name); };
    const auto is_there = [&](const auto& member) {
      return own(member.first) != model.end() && own(member.first)->count() == count_of(member.second);
    };
    if (unit.second.empty() || !std::ranges::all_of(unit.second, is_there)) return false;
    for (const auto& [name, shape] : unit.second) *own(name) = with_shape(*own(name), shape);
    set_aside(*own(unit.first), Fate::working_copy, catalog);
    model.erase(own(unit.first));
    return true;
  });
}

}  // namespace

bool is_flat_parameter(const std::string& name) { return matches_glob("?(*.)?(_)flat_param", name); }

void expand_flat_parameters(Checkpoint& checkpoint, const Value& shapes, Catalog& catalog) {
  std::map<std::string, Members> members = members_by_flat(checkpoint, shapes);
  if (members.empty() && !shapes.is_none())
    throw usage_error("--param-shapes is for FSDP's flat parameters, and the source has none");
  if (members.empty()) return;
  if (shapes.is_none())
    throw input_error(
        "holds '{}', a flat parameter of FSDP that records no names or shapes; give them with --param-shapes",
        members.begin()->first);
  if (checkpoint.main().optimizer().naming != Optimizer::Naming::known)
    throw input_error("does not tell which flat parameter each optimizer id is; use --optimizer-names or --only model");
  prefer_original_parameters(checkpoint.main().tensors, members, catalog);
  expand(checkpoint.main().tensors, members, checkpoint.shards);
  expand(checkpoint.main().optimizer().tensors, members, checkpoint.shards);
  for (ParameterGroup& group : checkpoint.main().optimizer().groups) {
    for (const std::string& name : std::exchange(group.parameters, {})) {
      for (const auto& member : members.contains(name) ? members.at(name) : Members{{name, {}}})
        group.parameters.push_back(member.first);
    }
    group.options = group.options.without({"param_names"});
  }
  checkpoint.native = {};
}

}  // namespace reshard
