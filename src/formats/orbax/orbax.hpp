/// Orbax, in which JAX, Flax and MaxText save: trees of zarr arrays, as plain files or in an OCDBT database.
#pragma once

#include "formats/format.hpp"

namespace reshard::orbax {

extern const Format format;

}  // namespace reshard::orbax
