/// torchtitan's models. Its releases differ in names and packing, so the set `torchtitan-releases` first leads from
/// each to those of 0.2, and a family's rules start there.
#pragma once

#include "family/dialects.hpp"

namespace reshard::family {

[[nodiscard]] bool has_names_of_torchtitan(const Checkpoint& checkpoint);

/// Throws if a router's bias is not zero, and transformers has no place for it.
void from_torchtitan(Checkpoint& checkpoint, Catalog& catalog, const DialectOptions& options);

/// From any release's names to those that `like` has.
void to_release_of(Checkpoint& checkpoint, const Checkpoint& like, const Value& config, Catalog& catalog);

}  // namespace reshard::family
