/// Files of DTensors or ShardedTensors, which say where they belong.
#pragma once

#include "pytorch/present_shards.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::per_rank {

/// The one set of a source, whose files are written as `name` again. `first` is the first one's content.
[[nodiscard]] Checkpoint read_one_set(Source& source, const SourceFiles& files, const TorchArchive& first,
                                      const RankedName& name, const ReadOptions& options, const PresentShards& present);

/// The names of the source's sets, the model's first. It is empty unless that has such tensors.
[[nodiscard]] std::vector<RankedName> sets_in(Source& source);
[[nodiscard]] Checkpoint read_sets(Source& source, const std::vector<RankedName>& names, const ReadOptions& options);

/// Throws if the tree has no model.
[[nodiscard]] TreePlaces places_in(const Value& root, const ReadOptions& options, Notes& notes);

}  // namespace reshard::per_rank
