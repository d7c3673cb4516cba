/// Reads the optimizer of an XLA FSDP checkpoint, whose ids stand for shards and not for the model's parameters.
#pragma once

#include "formats/xla_fsdp/shard_files.hpp"

namespace reshard::xla_fsdp {

/// A sharded parameter, with what the model's files tell of it.
struct Candidate {
  Sharded sharded;
  std::optional<Dims> shard_shape;
  bool repeats = false;  ///< It has the content of an earlier one, as a unit that the model uses twice does.
};

/// Also sets `groups` and `param_names` of `native`, and each `shard_shape` that was unknown.
void take_optimizer(Checkpoint& checkpoint, Source& source, const ShardSet& files, std::vector<Candidate>& candidates,
                    const ReadOptions& options);

}  // namespace reshard::xla_fsdp
