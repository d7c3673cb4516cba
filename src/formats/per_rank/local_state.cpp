#include "formats/per_rank/local_state.hpp"

#include <numeric>

#include "pytorch/names.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "transform/flat_parameters.hpp"

namespace reshard::per_rank {
namespace {

/// The length on each rank. It is empty unless all have a plain 1-D tensor there.
Dims lengths_of(const ShardSet& shards, const Value& leaf) {
  Dims lengths;
  for (size_t rank = 0; leaf.is_tensor() && rank < shards.size(); ++rank) {
    if (shards.view(rank, leaf).shape.size() != 1) return {};
    lengths.push_back(shards.view(rank, leaf).count());
  }
  return lengths;
}

void add_parameters(const ShardSet& shards, const Value& model, const Value& shapes, SlicedLeaves& sliced) {
  for (const auto& [key, leaf] : model.entries()) {
    const Dims lengths = lengths_of(shards, leaf);
    if (lengths.empty() || !key.is_text()) continue;
    const Value shape = shapes.get(without_wrappers(key.as_text()));
    const int64_t count = std::reduce(lengths.begin(), lengths.end());
    if (!shape.is_none() && count != count_of(shape.as_dims()))
      throw input_error("the ranks hold {} elements of {}, but --param-shapes gives it {}", count, describe(key),
                        count_of(shape.as_dims()));
    if (!shape.is_none() || lengths != Dims(lengths.size(), lengths.front())) sliced[leaf.as_tensor()] = count;
  }
}

void add_optimizer(const ShardSet& shards, const Value& optimizer, const Dims& flats, SlicedLeaves& sliced) {
  const std::vector<SavedOptimizer::Parameter> parameters = SavedOptimizer(optimizer).parameters;
  for (size_t i = 0; parameters.size() == flats.size() && i < flats.size(); ++i) {
    if (!parameters[i].slots.is_dict()) continue;
    const Dims expected(shards.size(), divide_up(flats[i], static_cast<int64_t>(shards.size())));
    for (const auto& slot : parameters[i].slots.entries()) {
      if (lengths_of(shards, slot.second) == expected) sliced[slot.second.as_tensor()] = flats[i];
    }
  }
}

}  // namespace

SlicedLeaves slices_of_local_state(const ShardSet& shards, const TreePlaces& places, const Value& shapes) {
  const Value* model = places.model ? find_at(shards.common(), *places.model) : nullptr;
  if (model == nullptr) return {};
  Dims flats;
  for (const auto& [key, value] : model->entries()) {
    const std::optional<DistributedLeaf> leaf = DistributedLeaf::of(value);
    if (leaf && key.is_text() && is_flat_parameter(key.as_text())) flats.push_back(count_of(leaf->shape));
  }
  if (flats.empty()) return {};
  SlicedLeaves sliced;
  add_parameters(shards, *model, shapes, sliced);
  if (const Value* optimizer = places.optimizer ? find_at(shards.common(), *places.optimizer) : nullptr)
    attempt([&] { add_optimizer(shards, *optimizer, flats, sliced); });
  return sliced;
}

}  // namespace reshard::per_rank
