/// A checkpoint of NeMo 2 has torch_dist in `weights/`, with a prefix in the model's keys, and in `context/` the files
/// from which NeMo builds the model.
#pragma once

#include "formats/format.hpp"

namespace reshard::megatron {

inline constexpr const char* nemo_weights = "weights";
inline constexpr const char* nemo_settings = "context/model.yaml";
inline constexpr std::string_view nemo_prefix = "module.";

/// The bytes of each file in `context/`, by its name.
[[nodiscard]] Value read_nemo_context(Source& source);
/// Throws if the layout is NeMo's and the checkpoint has no context. Only NeMo can make one, since it names classes.
void prepare_nemo_context(Checkpoint& checkpoint, const Value& layout);
void add_nemo_context(Layout& layout, const Checkpoint& checkpoint);

}  // namespace reshard::megatron
