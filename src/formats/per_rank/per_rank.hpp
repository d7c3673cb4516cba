/// One plain `torch.save` file for each rank, as training scripts write by themselves. The tensors are DTensors or
/// ShardedTensors, which say where they belong, or bare slices, for which split rules say it. With DTensors,
/// each part may have a *set* of files of its own.
///
/// If all DTensors are cut by rows, `native` has `sets`, each with
///
///     prefix, suffix   of the files' names, around the rank
///     sharding         as in row_shards.hpp; None for a set without DTensors
///     tree             where the model and the optimizer lie, as `take_tree` returns it, with all keys of the state
///     key              in place of `tree`: the whole file lies in the state under this
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::per_rank {

inline constexpr std::array settings{
    Setting{"tp", "N", "the number of tensor-parallel ranks to cut slices for, by --rules"}, fsdp_size_setting};

inline constexpr int64_t native_version = 1;

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// `rank<r>.pt` has "model", "optimizer", the other state, and under `rules_key` the rules that join the files again.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

inline constexpr std::string_view rules_key = "reshard_rules";

}  // namespace reshard::per_rank
