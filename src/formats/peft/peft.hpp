/// An adapter's folder, as peft's `PeftModel.from_pretrained` opens it.
///
///     adapter_config.json
///     adapter_model.safetensors
#pragma once

#include "formats/format.hpp"

namespace reshard::peft {

extern const Format format;

}  // namespace reshard::peft
