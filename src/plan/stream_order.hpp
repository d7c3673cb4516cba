/// A compressed chunk can only be decoded from its start. This works out what an order of reading costs.
#pragma once

#include <span>
#include <vector>

#include "plan/partition.hpp"

namespace reshard {

/// The streams that are better unpacked once into scratch files, since reading the regions in this order would decode
/// them again and again, or would keep too many of them open.
[[nodiscard]] std::vector<RecordId> tangled_streams(std::span<const Region> regions, const Catalog& catalog);

/// For each block, whether it begins so far inside streams that it is best left to the thread that had the one before.
[[nodiscard]] std::vector<bool> blocks_inside_streams(const Layout& layout, const Blocks& blocks,
                                                      const Catalog& catalog);

}  // namespace reshard
