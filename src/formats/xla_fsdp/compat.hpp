/// The outputs of the scripts that come with TorchAcc and pytorch/xla.
#pragma once

#include "formats/format.hpp"

namespace reshard::xla_fsdp {

/// TorchAcc's: for one shard a bare state dict in each file, and for more a model's and an optimizer's file for each.
/// The settings `model` and `optimizer` are its name patterns.
[[nodiscard]] Layout lay_out_torchacc(const Checkpoint& checkpoint, const Target& target);

/// pytorch/xla's: {"model": state dict} in the file that the setting `name` gives, with flattened parameters last.
[[nodiscard]] Layout lay_out_xla_consolidated(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::xla_fsdp
