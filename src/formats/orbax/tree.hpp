/// One saved tree, as its `_METADATA` lists it.
#pragma once

#include <array>

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::orbax {

inline constexpr const char* tree_metadata_name = "_METADATA";
inline constexpr const char* step_metadata_name = "_CHECKPOINT_METADATA";
inline constexpr const char* commit_mark = "commit_success.txt";
inline constexpr const char* strings_name = "_strings.json";
inline constexpr const char* database_name = "manifest.ocdbt";
/// The entries of a step's metadata that are the job's own. The state has them under that file's name and a dot.
inline constexpr std::array user_metadata_keys{"custom_metadata", "metrics"};
inline constexpr int64_t native_version = 1;

struct Leaf {
  std::vector<std::string> path;
  std::optional<Tensor> array;
  Value value;  ///< For all else: a Python number or text, None, or an empty container.
  /// Its entry in `native`: `name`, `keys` and `type`, and maybe `tensor`, `dtype`, `key_impl`, `parameter` with
  /// `slot`, or `counts`.
  Value about;
};

struct Tree {
  std::string folder;
  Value custom_metadata;
  std::vector<Leaf> leaves;
};

/// Each path starts with `prefix`, and each array is named by its path with dots. Arrays that are not `is_wanted` are
/// left out.
[[nodiscard]] Tree read_saved_tree(Source& source, const std::string& folder, const std::vector<std::string>& prefix,
                                   const std::function<bool(const Leaf&)>& is_wanted, Notes& notes);

}  // namespace reshard::orbax
