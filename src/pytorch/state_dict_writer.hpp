/// Builds the state dicts of a checkpoint's model and optimizer.
#pragma once

#include "model/layout.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {

/// `keys` maps names to the keys that they are to have, as `StateDictReader` gave it. Other names are their own keys.
struct StateDictWriter {
  const Checkpoint& checkpoint;
  const Catalog& catalog;
  TensorWriter write;

  /// An OrderedDict. All the names of a tied weight get one value, and so share a storage.
  [[nodiscard]] Value model_of(const Part& part, const Value& keys) const;
  [[nodiscard]] Value optimizer_of(const Optimizer& saved, const Value& keys) const;
  /// The main ones.
  [[nodiscard]] Value model(const Value& keys = {}) const { return model_of(checkpoint.main(), keys); }
  [[nodiscard]] Value optimizer(const Value& keys = {}) const {
    return optimizer_of(checkpoint.main().optimizer(), keys);
  }
  /// The value of a slot: a number, where the framework keeps it as one.
  [[nodiscard]] Value slot(const Tensor& tensor) const;
  [[nodiscard]] Value attached(const Value& tree) const { return write_attached(checkpoint, tree, write); }
};

/// The keys that torch itself gives the parameters: numbers that count through the groups.
[[nodiscard]] Value ids_by_name(const Optimizer& optimizer);

/// A `torch.save` file of the tree that `build` returns, with every tensor whole.
[[nodiscard]] OutputFile file_of_whole_tensors(std::string name, const Checkpoint& checkpoint, const Catalog& catalog,
                                               std::function<Value(const StateDictWriter&)> build);

}  // namespace reshard
