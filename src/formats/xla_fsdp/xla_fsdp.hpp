/// XLA FSDP, as pytorch/xla, TorchAcc and the Hugging Face Trainer on TPU save it: one or two torch.save files a rank.
///
///     {"model": {key: shard or buffer}, "optimizer": {"state": {id: ...}, "param_groups": ...}, "shard_metadata": ...}
///
/// Each parameter, or each unit's parameters flattened into one, is padded with zeros and cut into equal shards.
/// `metadata.hpp` explains the keys. The `native` of such a checkpoint has
///
///     metadata       the `shard_metadata` of rank 0
///     files          for each kind of file, its `name` as a template and its top-level `keys`
///     outer          the prefix of every model key that the metadata leaves out
///     model          an empty dict of the model's class, with its attributes
///     model_keys     the model's keys, in order
///     groups         for each optimizer group, its [id, shard key] pairs
///     param_names    for each optimizer group, its `param_names` or None
///     by_rows        whether parameters keep their axes and are cut along the first
///     size_multiple  what the length of a shard is rounded up to; None if no number fits
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::xla_fsdp {

inline constexpr std::string_view format_name = "xla-fsdp";
inline constexpr int64_t native_version = 1;
inline constexpr int64_t default_size_multiple = 128;

inline constexpr std::array settings{
    Setting{"size-multiple", "N", "the job's _shard_size_multiple, if it is not the source's"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

/// The same with other files than the source had: `files` takes the place of that entry of `native`.
[[nodiscard]] Layout lay_out_as(const Checkpoint& checkpoint, const Target& target, const Value& files);

}  // namespace reshard::xla_fsdp
