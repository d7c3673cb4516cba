/// ShardedTensor and DTensor, as a rank pickles them: its own parts of a tensor, and the shape of the whole.
///
///     _rebuild_from_type_v2(_rebuild_wrapper_subclass, class, (class, dtype, shape, ...), state)
///
///     ShardedTensor   state = ([Shard{tensor, metadata{shard_offsets}}], all ranks' shards, process group, spec, ...)
///     DTensor         state = {_local_tensor, _spec{mesh, placements}}, from which the position must be worked out
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codec/pickle_scan.hpp"
#include "codec/torch_archive.hpp"
#include "source/source.hpp"

namespace reshard {

struct LocalPart {
  size_t view = 0;  ///< Among those of its file.
  Dims origin;
};

struct RankInWorld {
  int64_t rank = 0;
  int64_t world = 0;
};

struct DistributedTensor {
  DType dtype = DType::uint8;
  Dims shape;
  std::vector<LocalPart> parts;
  std::optional<RankInWorld> saved_by;
  int64_t mesh_ranks = 0;  ///< For a DTensor.
};

/// Adds to `views` if a rank holds several runs in one tensor.
/// Nothing if `value` is neither kind. Throws if it is one whose values are not plain parts, such as partial sums.
[[nodiscard]] std::optional<DistributedTensor> read_distributed_tensor(const Value& value, std::vector<View>& views);

[[nodiscard]] bool is_distributed(const Value& value);
/// For such a value: the shape of its mesh, if it is a DTensor that only the last of at most two axes cuts, and by
/// rows.
[[nodiscard]] Dims mesh_of_rows(const Value& value, std::span<const View> views);
[[nodiscard]] bool has_distributed_tensors(const Value& tree);

/// Steps over the lists in which each ShardedTensor describes the shards of all ranks. They make a checkpoint's pickles
/// grow with the square of its world size, and `read_distributed_tensor` needs none of them. Files of one checkpoint
/// should share a meter.
[[nodiscard]] TorchArchive read_without_shard_lists(const Window& file, BatchMeter& meter);

/// The same, for one file of a source.
[[nodiscard]] TorchArchive read_without_shard_lists(Source& source, const SourceFile& file);

}  // namespace reshard
