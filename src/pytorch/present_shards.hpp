/// With hybrid sharding (HSDP) every value is in several ranks' files, so a checkpoint can outlive the loss of a node.
#pragma once

#include <functional>
#include <set>

#include "model/checkpoint.hpp"
#include "pytorch/rank_files.hpp"

namespace reshard {

/// Lets a reader go on without some ranks' files. It must itself refuse a tensor that the others do not cover.
class PresentShards {
 public:
  /// As `order_by_rank`, but ranks may be missing.
  [[nodiscard]] SourceFiles in_order(const SourceFiles& files, const std::vector<int64_t>& ranks, int64_t world,
                                     std::string_view what);
  /// As `files_of_all_ranks`. Ranks that were missing from an earlier call are left out too.
  [[nodiscard]] SourceFiles files_of(Source& source, const RankedName& name, std::optional<int64_t> world = {});

  [[nodiscard]] bool are_all() const { return !refusal_; }
  [[nodiscard]] int64_t world() const { return world_; }
  /// Throws what names the missing shards, if there are any.
  void require_all() const;

  /// If shards are missing and `read` refuses its input, the error names them. If it does not, a note does.
  [[nodiscard]] static Checkpoint read(const std::function<Checkpoint(PresentShards&)>& read);

 private:
  std::optional<Error> refusal_;
  std::set<int64_t> present_;
  int64_t world_ = 0;
};

}  // namespace reshard
