/// Writes DTensors as FSDP cuts them: by rows, within each of some groups of ranks.
///
/// The fields of a pickled DTensor are private, and change with each release of torch. So new ones are edited copies of
/// one that the job has saved. A *sharding* is a dict for a format's `native`:
///
///     sample   the pickle of that DTensor, without its tensors
///     group    how many ranks share one copy of a tensor, if that is not all of them
///     whole    the paths of the arrays that were plain tensors
#pragma once

#include <set>

#include "codec/torch_archive.hpp"
#include "codec/torch_writer.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard {

/// Of one rank's file. None unless it has DTensors, and all are cut in that way.
[[nodiscard]] Value sharding_of(const TorchArchive& file);

/// The ranks that are to share one copy: those `asked` for, or as many as before. Throws unless they divide `world`.
[[nodiscard]] int group_size_for(const Value& sharding, int world, std::optional<int64_t> asked);

class RowShards {
 public:
  RowShards(const Value& sharding, int world, int group, Catalog& catalog);

  /// The rank's file of the tree that `build` returns.
  [[nodiscard]] FileContent file(const Checkpoint& checkpoint, const Catalog& catalog, int rank,
                                 const std::function<Value(const StateDictWriter&)>& build) const;

 private:
  [[nodiscard]] bool is_hybrid() const { return group_ != world_; }
  [[nodiscard]] Value mesh_of(int rank, TorchWriter& archive) const;
  [[nodiscard]] Value group_names(const Value& old, int rank) const;
  [[nodiscard]] Value spec_of(const Tensor& tensor, const Value& mesh) const;

  Value sample_;
  Value spec_;  ///< The sample's.
  std::set<std::string> whole_;
  int world_;
  int group_;
  Tensor ranks_;
};

}  // namespace reshard
