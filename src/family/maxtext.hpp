/// MaxText's models. The set `maxtext-scan` leads from scanned layers to separate ones, and a family's rules start
/// there.
#pragma once

#include "family/dialects.hpp"

namespace reshard::family {

[[nodiscard]] bool has_names_of_maxtext(const Checkpoint& checkpoint);

void from_maxtext(Checkpoint& checkpoint, Catalog& catalog, const DialectOptions& options);

/// From the hub, or from MaxText's names in any form. The result has the form of `like`, if that is given.
void to_maxtext(Checkpoint& checkpoint, const Checkpoint* like, Catalog& catalog, const DialectOptions& options);

}  // namespace reshard::family
