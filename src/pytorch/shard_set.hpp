/// One `torch.save` file per training process, all with the same tree around different tensors.
///
/// Each file is reduced to its views and a hash of the tree, so that a thousand of them cost one tree in memory, and a
/// file that does not belong is still noticed.
#pragma once

#include <functional>
#include <vector>

#include "codec/torch_archive.hpp"
#include "model/checkpoint.hpp"
#include "pytorch/distributed_tensor.hpp"
#include "source/source.hpp"

namespace reshard {

struct ShardSplit {
  Value common;  ///< What must be equal in all the files, apart from the content and shape of its tensors.
  Value own;     ///< What is kept of each file. It should be small.
};
using ShardSplitter = std::function<ShardSplit(const Value& root)>;

/// What one file holds of a distributed tensor of the common tree.
struct ShardPart {
  size_t tensor = 0;  ///< Its number among the distributed tensors, in the order of a walk.
  LocalPart local;

  auto fields() { return std::tie(tensor, local.view, local.origin); }
};

struct ShardArchive {
  const SourceFile* file = nullptr;
  uint64_t common_hash = 0;
  std::vector<size_t> common_views;  ///< The view of each tensor of the common tree, in the order of a walk.
  Value own;                         ///< Its tensors are positions in `stored.views`.
  std::vector<ShardPart> parts;
  std::optional<RankInWorld> saved_by;  ///< If a distributed tensor records it.
  int64_t widest_mesh = 0;              ///< The most ranks that one of its DTensors lies on.
  StoredViews stored;

  auto fields() { return std::tie(common_hash, common_views, own, parts, saved_by, widest_mesh, stored); }
};

[[nodiscard]] std::vector<ShardArchive> read_shard_archives(Source& source, const SourceFiles& files,
                                                            const ShardSplitter& split);

[[nodiscard]] bool have_one_tree(const std::vector<ShardArchive>& shards);

class ShardSet {
 public:
  /// `shards` is in the order of the training ranks. Throws, saying where, if a file's common tree is not the first's.
  ShardSet(Source& source, std::vector<ShardArchive> shards, const ShardSplitter& split);

  /// These shards alone, in this order.
  [[nodiscard]] ShardSet subset(const std::vector<size_t>& shards) const;

  [[nodiscard]] size_t size() const { return shards_.size(); }
  [[nodiscard]] const Value& common() const { return common_; }
  [[nodiscard]] const SourceFile& file(size_t shard) const { return *shards_[shard].file; }
  [[nodiscard]] const Value& own(size_t shard) const { return shards_[shard].own; }

  [[nodiscard]] const ShardArchive& archive(size_t shard) const { return shards_[shard]; }
  [[nodiscard]] const Catalog& catalog() const { return catalog_; }

  /// What one file has for a tensor of the common tree.
  [[nodiscard]] const View& view(size_t shard, const Value& tensor) const;
  /// The first file's copy, with those of the others as its replicas.
  [[nodiscard]] Tensor replicated(const Value& tensor, const std::string& name) const;
  /// Gives a fate to one file's record of it, which counts unless a tensor of the checkpoint uses that.
  void set_aside(size_t shard, const Value& tensor, Fate fate) const {
    catalog_.set_aside.emplace(view(shard, tensor).record, fate);
  }
  /// The first file's copy of a counter. Throws if another file has a different value, as one from another step does.
  [[nodiscard]] Tensor counter(const Value& tensor, const std::string& name) const;

  [[nodiscard]] Value attach_common(Checkpoint& checkpoint, const Value& part) const;
  [[nodiscard]] Value attach_own(Checkpoint& checkpoint, size_t shard, const Value& part) const;
  /// Adds the entries of the dict under `key` of each `own` to the checkpoint: to `state` where all files agree, and
  /// otherwise to `shard_state`. Throws if a progress counter differs. `rename` gives the key that an entry gets.
  void take_state(Checkpoint& checkpoint, const Value& key,
                  const std::function<Value(const Value& key, const Value& value)>& rename = nullptr) const;

 private:
  ShardSet(Catalog& catalog, Value common) : catalog_(catalog), common_(std::move(common)) {}

  /// A hash of the content, which differs between shards unless a checksum shows that the content does not.
  [[nodiscard]] uint64_t digest(size_t shard, const View& view) const;

  Catalog& catalog_;
  std::vector<ShardArchive> shards_;
  Value common_;
};

/// In a common tree, a ShardedTensor or DTensor appears as an object that says no more than this.
struct DistributedLeaf {
  size_t number;
  DType dtype;
  Dims shape;

  [[nodiscard]] static std::optional<DistributedLeaf> of(const Value& value);
};

/// From each rank to its position in `files`.
using RankOrder = std::map<int64_t, size_t>;

/// `ranks` is parallel to `files`. Throws if one is doubled, or is not below `world`.
[[nodiscard]] RankOrder order_present_ranks(const SourceFiles& files, const std::vector<int64_t>& ranks, int64_t world,
                                            std::string_view what);
[[nodiscard]] Error missing_shards(const RankOrder& present, int64_t world, std::string_view what);

/// Throws unless `ranks`, which is parallel to `files`, is 0 to `world` - 1 in some order. Returns the order.
[[nodiscard]] std::vector<size_t> order_by_rank(const SourceFiles& files, const std::vector<int64_t>& ranks,
                                                int64_t world, std::string_view what);

}  // namespace reshard
