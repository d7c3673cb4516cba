/// A saved Python tree whose leaves include whole tensors, however the files had cut them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codec/torch_archive.hpp"
#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard {

struct TensorTree {
  Value root;                   ///< Its tensors are positions in `tensors`.
  std::vector<Tensor> tensors;  ///< Finished, and named only for messages.

  Value add(Tensor tensor);
  /// A part of this tree, with its tensors handed to the checkpoint's `attached`.
  [[nodiscard]] Value attach_to(Checkpoint& checkpoint, const Value& part) const;
};

[[nodiscard]] std::vector<TorchArchive> read_archives(Source& source, const SourceFiles& files);

/// The tree of an archive that holds whole tensors. Its records go into `catalog`.
[[nodiscard]] TensorTree tree_of(TorchArchive archive, Catalog& catalog);
[[nodiscard]] TensorTree read_tree(Source& source, const SourceFile& file);

/// The dict keys and list positions that lead from a root to a part of its tree.
using TreePath = std::vector<Value>;

[[nodiscard]] std::string to_string(const TreePath& path);
[[nodiscard]] const Value* find_at(const Value& root, const TreePath& path);
/// A tree with `part` at `path`, and with dicts made on the way if need be. `root` stays as it is.
[[nodiscard]] Value with_part(const Value& root, const TreePath& path, const Value& part);
/// A tree without what is at `path`. In a list, None takes its place.
[[nodiscard]] Value without_part(const Value& root, const TreePath& path);
/// Those entries of a dict whose keys are in the list `keys`.
[[nodiscard]] Value entries_under(const Value& dict, const Value& keys);

/// Gives the value that stands for a tensor in a tree that is being written.
using TensorWriter = std::function<Value(const Tensor&)>;

/// One of the checkpoint's trees, with each attached tensor written once.
[[nodiscard]] Value write_attached(const Checkpoint& checkpoint, const Value& tree, const TensorWriter& write);

}  // namespace reshard
