#include "family/transformers/module_order.hpp"

#include <algorithm>

#include "family/check.hpp"
#include "family/config.hpp"

namespace reshard::family {

/// The table has the order within a block. Around the layers, a decoder has its embedding, its norm and its head.
Optimizer groups_of_trainer(const Checkpoint& checkpoint, const Catalog& catalog) {
  const std::vector<Tensor>& model = checkpoint.main().tensors;
  const Value config = config_of(checkpoint, catalog);
  const std::optional<Fit> fit = config.is_none() ? std::nullopt : known_fit(config, model);
  if (!fit || fit->count_of_faults() != 0) return {};
  const std::vector<Block>& blocks = fit->architecture->blocks;
  std::map<Dims, const Tensor*> in_order;
  std::set<int64_t> blocks_of_layers;
  int64_t outside = 0;
  for (size_t i = 0; i < model.size(); ++i) {
    const std::optional<Place>& place = fit->reading.places[i];
    if (!place || place->numbers.size() > 1 || place->entry->is_piece) return {};
    const auto has_it = [&](const Block& one) { return std::ranges::count(one.entries, place->entry) != 0; };
    const auto block = std::ranges::find_if(blocks, has_it);
    if (block == blocks.end()) return {};
    const Dims position{block - blocks.begin(),
                        std::ranges::find(block->entries, place->entry) - block->entries.begin()};
    const int64_t layer = !place->numbers.empty() ? place->numbers.front() : position == Dims{0, 0} ? -1 : INT64_MAX;
    if (place->numbers.empty()) ++outside;
    if (!place->numbers.empty()) blocks_of_layers.insert(position.front());
    if (model[i].tied_to.empty()) in_order[{layer, position[0], position[1]}] = &model[i];
  }
  if (blocks_of_layers.size() != 1 || outside > 3) return {};
  Optimizer optimizer{.groups = std::vector<ParameterGroup>(2)};
  for (const auto& [place, tensor] : in_order)
    optimizer.groups[tensor->shape.size() > 1 ? 0 : 1].parameters.push_back(tensor->name);
  return optimizer;
}

}  // namespace reshard::family
