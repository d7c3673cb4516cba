/// Makes one model of a base and a LoRA adapter, as peft's `merge_and_unload` does.
#pragma once

#include "compute/formula.hpp"
#include "pytorch/adapter.hpp"

namespace reshard {

/// Throws unless every tensor of the adapter has a place in the base. The base's config follows what changes.
void merge_into(Checkpoint& base, const Adapter& adapter, const Computer& computer);

}  // namespace reshard
