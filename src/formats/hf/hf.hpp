/// A Hugging Face model folder, as `from_pretrained` opens it.
///
///     config.json
///     model.safetensors, or model-00001-of-00004.safetensors ... with model.safetensors.index.json
///     or the same as pytorch_model.bin
///
/// An index is {"metadata": {"total_size": bytes}, "weight_map": {name: file}}. A tied weight is stored once.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::hf {

inline constexpr std::array settings{
    Setting{"max-shard-size", "SIZE", "of each weights file; 5GB by default"},
    Setting{"keep-dtype", "", "keep the stored dtype, even if the job trained in another"},
    Setting{"allow-mismatch", "", "write the folder even if the config is missing or contradicts the tensors"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// Casts to the training dtype, and makes the config say which dtype the tensors have.
void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::hf
