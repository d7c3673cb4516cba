/// Whole tensors in `torch.save` files: one file with a trainer's tree, or a model's and an optimizer's side by side.
#pragma once

#include "formats/format.hpp"

namespace reshard::torch_save {

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// `model.pt` and `optimizer.pt`, which hold only what the default `torch.load` accepts, and `state.pt`.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::torch_save
