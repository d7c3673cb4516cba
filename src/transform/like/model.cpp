#include <algorithm>

#include "base/text.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/tensor_tree.hpp"
#include "transform/like/template_fit.hpp"

namespace reshard {
namespace {

using Names = std::vector<std::string>;

/// Another name of the same weight among those that `wanted` accepts. DCP stores each name apart, with equal checksums.
const Tensor* twin_of(const Tensor& tensor, const std::vector<Tensor>& model, const Catalog& catalog,
                      const std::function<bool(const Tensor&)>& wanted) {
  const auto found = std::ranges::find_if(model, [&](const Tensor& other) {
    const bool is_tied = other.first_name() == tensor.first_name();
    return other.name != tensor.name && wanted(other) &&
           (is_tied || (tensor.shape.size() > 1 && have_equal_content(tensor, other, catalog) == true));
  });
  return found == model.end() ? nullptr : &*found;
}

/// A change of prefix that would turn most of `extra` into `missing`.
std::string suggest_rename(const Names& missing, const Names& extra) {
  const std::set<std::string> wanted(missing.begin(), missing.end());
  std::string best;
  int64_t most = std::ssize(extra) / 2;
  for (const std::string& name : extra.empty() ? Names() : missing) {
    Names from = split(extra.front(), '.');
    Names to = split(name, '.');
    if (from.back() != to.back()) continue;
    for (; !from.empty() && !to.empty() && from.back() == to.back(); to.pop_back()) from.pop_back();
    const auto prefix = [](const Names& parts) { return parts.empty() ? "" : join(parts, ".") + "."; };
    const std::string old_prefix = prefix(from);
    const std::string new_prefix = prefix(to);
    const auto fixed = std::ranges::count_if(extra, [&](const std::string& own) {
      return own.starts_with(old_prefix) && wanted.contains(new_prefix + own.substr(old_prefix.size()));
    });
    if (fixed <= most) continue;
    most = fixed;
    best = fmt::format("; try --rename '{}*={}*'", old_prefix, new_prefix);
  }
  return best.empty()
             ? "; --rename and --exclude change the source's names, and --reset takes a tensor from the template"
             : best;
}

}  // namespace

void TemplateFit::carry_model() {
  const TensorIndex own(checkpoint.main().tensors);
  const TensorIndex wanted(like.main().tensors);
  std::vector<Tensor> model;
  Names missing;
  Names extra;
  Names faults;
  for (const Tensor& place : like.main().tensors) {
    const Tensor* value = own.find(place.name);
    if (value == nullptr) {
      const Tensor* twin = twin_of(place, like.main().tensors, catalog,
                                   [&](const Tensor& other) { return own.find(other.name) != nullptr; });
      value = twin != nullptr ? own.find(twin->name) : nullptr;
    }
    if (resets.has({place.name})) value = &place;
    if (value == nullptr) {
      missing.push_back(place.name);
      continue;
    }
    if (value->shape != place.shape)
      faults.push_back(
          fmt::format("'{}' has the shape {}, not {}", place.name, to_string(value->shape), to_string(place.shape)));
    const Tensor* first = place.tied_to.empty() ? nullptr : own.find(place.tied_to);
    if (first != nullptr && value != &place && have_equal_content(*first, *value, catalog) == false) {
      faults.push_back(fmt::format("'{}' differs from '{}', which the template ties it to", place.name, place.tied_to));
    }
    Tensor& tensor = model.emplace_back(*value);
    std::tie(tensor.name, tensor.tied_to) = std::tie(place.name, place.tied_to);
    widen(tensor, place.dtype);
    if (value == &place) checkpoint.main().working_copies.clear();
  }
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const auto is_wanted = [&](const Tensor& other) { return wanted.find(other.name) != nullptr; };
    if (!is_wanted(tensor) && twin_of(tensor, checkpoint.main().tensors, catalog, is_wanted) == nullptr)
      extra.push_back(tensor.name);
  }
  if (constexpr size_t most = 3; faults.size() > most) {
    faults[most] = fmt::format("and {} more", faults.size() - most);
    faults.resize(most + 1);
  }
  if (!missing.empty()) faults.push_back(fmt::format("only the template has {}", list_some(missing)));
  if (!extra.empty()) faults.push_back(fmt::format("only the source has {}", list_some(extra)));
  if (!faults.empty())
    throw input_error("does not match the template: {}{}", join(faults, "; "), suggest_rename(missing, extra));
  checkpoint.main().tensors = std::move(model);

  Value extras = adopt(like.main().extras);
  for (const auto& entry : like.main().extras.entries()) {
    const Resets::Names names{to_string(TreePath{entry.first})};
    if (!checkpoint.main().extras.has(entry.first) && !entry.second.is_none())
      resets.need(names, "only the template's model has it");
    if (checkpoint.main().extras.has(entry.first) && !resets.has(names))
      extras.set(entry.first, checkpoint.main().extras.at(entry.first));
  }
  for (const auto& entry : checkpoint.main().extras.entries()) {
    if (!extras.has(entry.first) && !entry.second.is_none())
      resets.need({to_string(TreePath{entry.first})}, "only the source's model has it");
  }
  checkpoint.main().extras = extras;
}

}  // namespace reshard
