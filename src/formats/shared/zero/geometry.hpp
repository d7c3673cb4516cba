/// How ZeRO cuts parameters into the flat tensors of its ranks.
///
/// Stages 1 and 2 lay a group's parameters end to end and cut the whole into equal parts of even length. Stage 3 cuts
/// each parameter on its own, and a rank's flat tensor is its padded pieces of one sub-group's parameters.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/value.hpp"

namespace reshard::zero {

struct FlatParameter {
  std::string key;
  Dims shape;
  int64_t padding = 0;  ///< After it, in stages 1 and 2.
};

/// From one dict of `param_shapes`.
[[nodiscard]] std::vector<FlatParameter> parameters_of(const Value& shapes);
void align(std::span<FlatParameter> members, int64_t alignment);
[[nodiscard]] int64_t flat_count(std::span<const FlatParameter> members);

[[nodiscard]] inline int64_t partition_length(int64_t count, int64_t world) { return 2 * divide_up(count, 2 * world); }

/// The positions of the members that a rank's part has elements of.
[[nodiscard]] std::vector<size_t> members_touched(std::span<const FlatParameter> members, int64_t world, int64_t rank);
/// In stages 1 and 2 without offload, a rank has Muon's momentum for the whole of each of those.
[[nodiscard]] bool is_kept_whole(const std::string& slot, const Value& group, const Value& config);

/// For each place in the flat buffer, the parameter's position in its group: 0, W, 2W, ..., 1, W + 1, ...
[[nodiscard]] std::vector<size_t> round_robin_order(size_t count, int64_t world);
[[nodiscard]] std::vector<std::string> with_round_robin(const std::vector<std::string>& keys, int64_t world);
[[nodiscard]] std::vector<std::string> without_round_robin(const std::vector<std::string>& keys, int64_t world);

/// Stage 3 closes a sub-group after the parameter that brings a rank's elements to `size`. Parameters of different
/// dtypes never share one, and `dtypes` gives those by key.
[[nodiscard]] std::vector<std::vector<FlatParameter>> sub_groups_of(std::span<const FlatParameter> members,
                                                                    const Value& dtypes, int64_t world, int64_t size);

}  // namespace reshard::zero
