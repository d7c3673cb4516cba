/// What `.metadata` says.
///
///     Metadata {state_dict_metadata: {key: TensorStorageMetadata{properties, size, chunks} or BytesStorageMetadata},
///               planner_data:        {key: its path in the tree}, or None,
///               storage_data:        {MetadataIndex{fqn, offset}: _StorageInfo{relative_path, offset, length}}}
///
/// Classes have moved between modules, so they are known by their last name.
#pragma once

#include <string>
#include <vector>

#include "pytorch/tensor_tree.hpp"

namespace reshard::dcp {

struct Chunk {
  Box box;            ///< Without axes for a bytes item.
  uint32_t file = 0;  ///< Among the metadata's files.
  bool is_zstd = false;
  Range range;

  auto fields() { return std::tie(box.origin, box.shape, file, is_zstd, range); }
};

struct Item {
  std::string key;
  TreePath path;               ///< Empty if the metadata does not tell.
  std::optional<DType> dtype;  ///< None for a bytes item, which has one chunk.
  Dims shape;
  std::vector<Chunk> chunks;

  auto fields() { return std::tie(key, path, dtype, shape, chunks); }
};

struct Metadata {
  std::vector<std::string> files;
  std::vector<Item> items;  ///< In the order of the saved tree.

  std::vector<TreePath> without_data;  ///< What the saved tree had, but no rank has written.
  auto fields() { return std::tie(files, items, without_data); }
};

/// Throws if a chunk has no place in a file. Chunks without elements are left out.
[[nodiscard]] Metadata parse_metadata(std::string_view bytes);

/// In the form that torch 2.0 and all later versions load.
[[nodiscard]] std::string pickle_metadata(const Metadata& metadata);

/// Adds the items of another rank's own metadata. Of a bytes item that both have, the first stays.
void merge_into(Metadata& all, Metadata more);

}  // namespace reshard::dcp
