/// The outputs of the scripts that come with TorchAcc and pytorch/xla.
#pragma once

#include "formats/format.hpp"

namespace reshard::xla_fsdp {

/// TorchAcc's: for one shard a bare state dict in each file, and for more a model's and an optimizer's file for each.
/// The settings `model` and `optimizer` are its name patterns.
extern const Format torchacc_output;

/// pytorch/xla's: {"model": state dict} in the file that the setting `name` gives, with flattened parameters last.
extern const Format consolidated_output;

}  // namespace reshard::xla_fsdp
