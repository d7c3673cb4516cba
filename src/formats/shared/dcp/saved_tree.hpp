/// The tree that one DCP folder holds. Its tensors are located on request, so unwanted ones cost no read at all.
#pragma once

#include "formats/shared/dcp/metadata.hpp"
#include "pytorch/trainer_tree.hpp"

namespace reshard::dcp {

class SavedTree {
 public:
  /// Reads the metadata and the bytes items. `guess_paths` is for checkpoints that do not record their tree.
  SavedTree(Source& source, std::string folder, bool guess_paths, Notes& notes);

  /// Finds the pieces of the tensors. With `Parts::model`, those of the optimizer are skipped, and must not be used.
  /// Neither must they if it returns why the optimizer is unsupported. Throws if a part lacks a tensor that the
  /// metadata lists.
  std::string locate_tensors(const TreePlaces& places, const ReadOptions& options, Notes& notes);

  TensorTree tree;
  Value whole_items = Value::list();
  int shards = 1;

 private:
  struct Wanted {
    const Item* item;
    const Chunk* chunk;
  };

  using ChunkTest = std::function<bool(const Item&, const Chunk&)>;

  void read_metadata(Notes& notes);
  void find_data_files();
  /// Calls `take` with what `read` makes of each chunk, file by file.
  template <class Read, class Take>
  void for_each_chunk(const ChunkTest& is_wanted, const Read& read, const Take& take);
  /// The same for tensors, of whose chunks it reads as few as the options allow.
  template <class Take>
  void for_each_tensor_chunk(const ReadOptions& options, const std::function<bool(const Item&)>& is_wanted,
                             const Take& take);

  Source& source_;
  std::string folder_;
  Metadata metadata_;
  SourceFiles data_files_;  ///< Parallel to the metadata's.
  std::unordered_map<const Item*, size_t> tensor_of_;
};

}  // namespace reshard::dcp
