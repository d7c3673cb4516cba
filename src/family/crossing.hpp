/// `--like` between frameworks that name and pack one model differently.
#pragma once

#include "family/dialects.hpp"

namespace reshard::family {

/// Gives the checkpoint the dialect of `like`, if that is another one. Returns whether it was.
bool cross_to_dialect_of(Checkpoint& checkpoint, const Checkpoint& like, Catalog& catalog,
                         const DialectOptions& options);

/// For `verify`: if the two have different dialects, and both can go to the hub, they do.
void meet_at_hub(Checkpoint& a, Checkpoint& b, Catalog& catalog, const std::string& rotary);

}  // namespace reshard::family
