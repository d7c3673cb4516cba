/// One saved tree, as its `_METADATA` lists it.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::orbax {

inline constexpr const char* tree_metadata_name = "_METADATA";

struct Leaf {
  std::vector<std::string> path;
  std::optional<Tensor> array;
  Value value;  ///< For all else: a Python number or text, None, or an empty container.
};

/// Each path starts with `prefix`, and each array is named by its path with dots. Arrays that are not `is_wanted` are
/// left out.
[[nodiscard]] std::vector<Leaf> read_leaves(Source& source, const std::string& folder,
                                            const std::vector<std::string>& prefix,
                                            const std::function<bool(const Leaf&)>& is_wanted, Notes& notes);

}  // namespace reshard::orbax
