/// Whole tensors in `torch.save` files: one file with a trainer's tree, or a model's and an optimizer's side by side.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::torch_save {

inline constexpr std::array settings{
    Setting{one_file_setting, "NAME", "write all into one file of that name, such as a .ckpt for Lightning"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// `model.pt` and `optimizer.pt`, which hold only what the default `torch.load` accepts, and `state.pt`.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::torch_save
