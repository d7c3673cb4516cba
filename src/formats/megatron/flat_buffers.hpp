/// The flat buffers of the distributed optimizer, which record no names.
///
/// Each chunk of a rank has one buffer, with its parameters in reverse order. A buffer is a row of buckets, in which
/// each parameter starts at a multiple of 64. A bucket ends once it is full, and a tied weight has one to itself.
#pragma once

#include <array>

#include "codec/torch_writer.hpp"
#include "formats/megatron/slices.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard::megatron {

inline constexpr std::array flat_slots{master_slot, "exp_avg", "exp_avg_sq"};

struct Bucket {
  std::vector<std::pair<size_t, int64_t>> starts;  ///< Of each slice, by its position.
  int64_t length = 0;
};

/// Without the padding that follows each bucket in memory, as in the files.
using Buffer = std::vector<Bucket>;

/// The buffers of one optimizer on one rank, as a job with these `args` arranges them.
[[nodiscard]] std::vector<Buffer> buffers_of(const std::vector<RankSlice>& slices, int stage, const Args& args);
/// Whether the places would be others with another size of bucket, which `args` leave to the data-parallel size.
[[nodiscard]] bool depends_on_unknown_bucket_size(const std::vector<Buffer>& buffers, const Args& args);

/// Fills the slices' slots from what `distrib_optim.pt` has for their optimizer.
void take_coalesced(std::vector<RankSlice>& slices, int stage, const Args& args, const Value& saved,
                    const TensorTree& tree);
/// The same from `dp_reshardable` items, whose keys start with `prefix`. The lengths of their buckets are recorded.
void take_buckets(std::vector<RankSlice>& slices, const std::string& prefix, const TensorTree& tree);

/// The types of a buffer's parameters and gradients, by which the files know it.
[[nodiscard]] Value dtypes_of(const std::vector<RankSlice>& slices, const Args& args, bool as_text);
/// How the keys of torch_dist start for a holder of one of the job's optimizers.
[[nodiscard]] std::string flat_prefix(size_t chains, size_t chain, size_t holder);
[[nodiscard]] std::string bucket_key(const std::string& prefix, size_t buffer, const Value& dtypes, size_t bucket);
/// One slot of these buckets, end to end.
[[nodiscard]] Value add_flat(TorchWriter& archive, std::span<const Bucket> buckets,
                             const std::vector<RankSlice>& slices, std::string_view slot);
[[nodiscard]] int64_t length_of(std::span<const Bucket> buckets);

}  // namespace reshard::megatron
