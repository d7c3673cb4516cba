/// A Hugging Face model folder, as `from_pretrained` opens it.
///
///     config.json
///     model.safetensors, or model-00001-of-00004.safetensors ... with model.safetensors.index.json
///     or the same as pytorch_model.bin, or with a variant: model.safetensors.index.fp16.json
///
/// An index is {"metadata": {"total_size": bytes}, "weight_map": {name: file}}. A tied weight is stored once.
///
/// Trainer saves an optimizer beside it. As a template, such a folder has a `native` with
///
///     weights     the name of the torch file that the job resumes from, or None
///     optimizer   the name of that file
///     has_ids     whether its state is keyed by position
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::hf {

inline constexpr std::array settings{
    Setting{"max-shard-size", "SIZE", "of each weights file; 5GB by default"},
    Setting{"keep-dtype", "", "keep the stored dtype, even if the job trained in another"},
    Setting{"keep-names", "", "name the tensors as transformers has them in memory, not as it saves them"},
    Setting{"allow-mismatch", "", "write the folder even if the config is missing or contradicts the tensors"}};

extern const Format format;
extern const Format format_of_trainer;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// What the headers of a model folder say, or its index where files are absent. It is empty if there is neither.
[[nodiscard]] family::Outline outline_of(Source& source);

/// Checks the tensors against the config, casts them to the training dtype, gives them the form in which transformers
/// saves them, and makes the config tell the truth about them.
void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::hf
