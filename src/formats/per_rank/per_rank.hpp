/// One plain `torch.save` file for each rank, as training scripts write by themselves. The tensors are DTensors or
/// ShardedTensors, which say where they belong, or bare slices, for which split rules say it.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::per_rank {

inline constexpr std::array settings{
    Setting{"tp", "N", "the number of tensor-parallel ranks to cut slices for, by --rules"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// `rank<r>.pt` has "model", "optimizer", the other state, and under `rules_key` the rules that join the files again.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

inline constexpr std::string_view rules_key = "reshard_rules";

}  // namespace reshard::per_rank
