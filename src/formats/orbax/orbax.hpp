/// Orbax, in which JAX, Flax and MaxText save: trees of zarr arrays, as plain files or in an OCDBT database.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::orbax {

extern const Format format;
extern const Format maxtext_format;

inline constexpr const char* maxtext_item = "items";
/// Under this key of its tree's own metadata, our import of a Llama records the order of the rotary rows.
inline constexpr const char* rotary_key = "reshard_rotary";

inline constexpr std::array settings{
    Setting{"item", "NAME", "the item of a CheckpointManager's step that gets the tree, such as default"}};
inline constexpr std::array maxtext_settings{Setting{separate_layers_setting, "", "for a job with scan_layers=false"}};

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);
[[nodiscard]] Layout lay_out_for_maxtext(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::orbax
