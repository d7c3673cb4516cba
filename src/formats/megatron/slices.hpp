/// What each rank holds of a model, and the way back to whole tensors.
#pragma once

#include <map>

#include "formats/megatron/names.hpp"

namespace reshard::megatron {

/// While files are read or written, a master weight is a slot beside the moments.
inline constexpr const char* master_slot = "param";

/// One rank's slice of a tensor.
struct RankSlice {
  std::string key;  ///< In the state dict of its chunk.
  int chunk = 0;
  Tensor weight;  ///< It has the name of the whole.
  std::vector<Tensor> slots;
  bool is_expert = false;
  bool is_shared = false;  ///< It is a tied weight, of which another stage has a copy.

  [[nodiscard]] const Tensor& slot(std::string_view name) const;
};

/// With expert parallelism, the experts have an optimizer of their own.
enum class Chain : std::uint8_t { dense, experts };

[[nodiscard]] std::vector<Chain> chains_of(const Grid& grid);
[[nodiscard]] inline Chain chain_of(bool is_expert, const Grid& grid) {
  return is_expert && grid.ep > 1 ? Chain::experts : Chain::dense;
}
/// The ranks that save one optimizer's flat buffers, in the order of their `dp_group_idx`.
[[nodiscard]] std::vector<Rank> holders_of(Chain chain, const Grid& grid);

/// Deals the tensors of a checkpoint, into which it points, out to the ranks of its `args`.
class Distribution {
 public:
  struct Entry {
    const Tensor* tensor;
    std::vector<const Tensor*> slots;  ///< Without the step.
    Name name;
    const Rule* rule;  ///< Null if there is none.
  };
  /// Where a layer, or a tensor outside them, lies in the pipeline.
  struct Place {
    int stage = 0;
    int chunk = 0;
    int64_t first_layer = 0;
  };

  Distribution(const Checkpoint& checkpoint, const Value& own_rules);
  Distribution(const Distribution&) = delete;
  Distribution& operator=(const Distribution&) = delete;
  ~Distribution() = default;

  /// In the order of the modules, if that is known.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] int chunks() const { return chunks_; }
  /// Nothing for a name outside the layers that no rule gives a stage.
  [[nodiscard]] std::optional<Place> place_of(const Name& name) const;
  [[nodiscard]] int ep_rank_of(const Name& name) const;
  /// The key under which the ranks of that place have it.
  [[nodiscard]] std::string key_of(Name name, const Place& place) const;

  /// All that the rank holds, or the parameters of one of its optimizers.
  [[nodiscard]] std::vector<RankSlice> slices_of(Rank rank, std::optional<Chain> chain = std::nullopt) const;
  /// Optimizer state that has no names can be placed only by the order of the modules.
  void require_order(std::string_view remedy) const;
  [[nodiscard]] bool has_order() const { return has_order_; }
  /// Whether the stage of multi-token prediction has its own copy of an embedding that is also the head.
  [[nodiscard]] bool has_second_embedding() const;

  const Args args;
  const Grid grid;
  const Scheme scheme;

 private:
  /// Its own, and that of a copy.
  [[nodiscard]] std::vector<Place> places_of(const Entry& entry) const;

  std::vector<Entry> entries_;
  std::optional<Place> mtp_;
  std::vector<Place> layers_;
  int chunks_ = 1;
  int64_t local_experts_;
  bool has_order_ = false;
};

/// Adds to the checkpoint the whole tensors of the slices that tensor-parallel ranks 0, 1, ... have of some slices.
void join_slices(const std::vector<std::vector<RankSlice>>& by_rank, const Grid& grid, const Scheme& scheme,
                 Catalog& catalog, Checkpoint& checkpoint);

}  // namespace reshard::megatron
