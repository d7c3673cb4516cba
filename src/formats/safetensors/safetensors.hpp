/// `model.safetensors` and `optimizer.safetensors`, whose keys are `<parameter>.<slot>`; or any one such file.
#pragma once

#include "formats/format.hpp"

namespace reshard::safetensors {

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// Every name of a tied weight is stored. The optimizer's groups go into `state.pt`.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::safetensors
