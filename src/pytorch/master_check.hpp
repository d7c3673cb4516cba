/// Each weight is its master, rounded. So where the places of the masters had to be worked out, a few values tell
/// whether they, and the moments that lie as they do, were looked for in the right ones.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard {

struct MasterAndWeight {
  const Tensor* master;
  const Tensor* weight;
};

/// Reads the first values of each piece of a weight, and the same of its master. Throws, ending in `remedy`, if they
/// differ.
void check_masters(const std::vector<MasterAndWeight>& pairs, Source& source, std::string_view remedy);

}  // namespace reshard
