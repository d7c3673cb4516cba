#include "pytorch/flat_parts.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {

std::vector<Region> regions_of_concatenation(std::span<const Tensor* const> tensors, Range range) {
  std::vector<Region> regions;
  int64_t start = 0;
  for (auto tensor = tensors.begin(); tensor != tensors.end() && start < range.end; start += (*tensor++)->count()) {
    const Range part = range.within({start, start + (*tensor)->count()});
    if (part.empty()) continue;
    std::ranges::move(regions_of_flat_range(**tensor, {part.begin - start, part.end - start}),
                      std::back_inserter(regions));
  }
  return regions;
}

FlatParts::FlatParts(const Checkpoint& checkpoint, const Catalog& catalog)
    : checkpoint_(checkpoint),
      catalog_(catalog),
      model_(checkpoint.main().tensors),
      slots_(slots_by_parameter(checkpoint.main().optimizer())) {
  if (const auto nested = nested_state_in(checkpoint.main().optimizer(), checkpoint))
    throw input_error(
        "has the nested optimizer state '{}', which cannot be cut into shards; --to torch and --to dcp keep it whole",
        *nested);
}

const Tensor& FlatParts::weight(const std::string& name, const Dims* shape) {
  const Tensor* tensor = model_.find(name);
  if (tensor == nullptr) throw input_error("the layout has a place for '{}', but the model has no such tensor", name);
  if (shape != nullptr && *shape != tensor->shape) {
    throw input_error("the layout has '{}' in the shape {}, but the model's is {}", name, to_string(*shape),
                      to_string(tensor->shape));
  }
  placed_[tensor] = true;
  return *tensor;
}

std::vector<FlatSlot> FlatParts::slots(std::span<const std::string> names, std::span<const Dims> shapes) {
  std::vector<FlatSlot> flat;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::vector<const Tensor*>& own = slots_[names[i]];
    for (const Tensor* tensor : own) {
      const bool per_element = is_per_element(*tensor, shapes[i]);
      if (!per_element && !tensor->shape.empty()) {
        throw input_error(
            "optimizer state '{}' has the shape {}, not its parameter's {}, so it cannot be cut into shards",
            tensor->key(), to_string(tensor->shape), to_string(shapes[i]));
      }
      if (i == 0) flat.push_back({tensor->slot, {}, per_element});
      const auto slot = std::ranges::find(flat, tensor->slot, &FlatSlot::name);
      if (slot == flat.end()) break;
      const Tensor& first = slot->members.empty() ? *tensor : *slot->members.front();
      if (first.dtype != tensor->dtype || per_element != slot->per_element ||
          (!per_element && first.number(catalog_) != tensor->number(catalog_))) {
        throw input_error("'{}' and '{}' differ, but the layout keeps them as one", first.key(), tensor->key());
      }
      slot->members.push_back(tensor);
      placed_[tensor] = true;
    }
    const auto is_filled = [&](const FlatSlot& slot) { return slot.members.size() == i + 1; };
    if (own.size() != flat.size() || !std::ranges::all_of(flat, is_filled)) {
      throw input_error("'{}' and '{}' have different optimizer slots, but the layout keeps them as one", names[0],
                        names[i]);
    }
  }
  return flat;
}

void FlatParts::check_all_placed(std::string_view format) const {
  std::vector<std::string> left;
  for (const auto* tensors : {&checkpoint_.main().tensors, &checkpoint_.main().optimizer().tensors}) {
    for (const Tensor& tensor : *tensors) {
      if (!placed_.contains(&tensor) && tensor.tied_to.empty()) left.push_back(tensor.key());
    }
  }
  if (!left.empty()) throw input_error("the {} layout has no place for {}", format, list_some(left));
}

}  // namespace reshard
