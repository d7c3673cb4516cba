/// Gives one checkpoint's model the form that it has in another, where both are the same architecture.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::family {

/// For `--like`. A model folder also gets the template's wrapper, and loses what transformers would not load into the
/// template's class. Whatever still differs is for the caller to refuse.
void align_with_template(Checkpoint& checkpoint, const Checkpoint& like, Catalog& catalog);

/// For `verify`: as an export or `--like` would have made `other` of it.
void align_for_comparison(Checkpoint& checkpoint, const Checkpoint& other, Catalog& catalog);

}  // namespace reshard::family
