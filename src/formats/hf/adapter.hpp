/// A model that was saved with its LoRA inside. The export is the base model, with the adapter in a folder beside it.
#pragma once

#include "formats/format.hpp"

namespace reshard::hf {

/// Makes a part of the adapter, if the model has both and the trainer has recorded the adapter's settings.
void split_off_adapter(Checkpoint& checkpoint, const Target& target);
void add_adapter(Layout& layout, const Checkpoint& checkpoint);

}  // namespace reshard::hf
