/// Describes a file that `torch.load` opens, with `weights_only` and `mmap` too if the tree allows.
#pragma once

#include <vector>

#include "codec/pickle.hpp"
#include "model/layout.hpp"
#include "model/value.hpp"

namespace reshard {

/// Collects tensors, each standing in the tree as the value that `add` returns, and then describes the archive.
class TorchWriter {
 public:
  explicit TorchWriter(const PicklePreamble* preamble = nullptr) : preamble_(preamble) {}

  /// A tensor of `shape` in a storage of its own: the regions' elements one after another, then zeros to the end.
  Value add(DType dtype, const Dims& shape, std::vector<Region> regions);
  /// Stands among those regions for `count` zeros.
  [[nodiscard]] static Region gap(int64_t count) { return {nullptr, {{0}, {count}}}; }
  Value add(const Region& region) { return add(region.tensor->dtype, region.box.shape, {region}); }
  Value add(const Tensor& tensor) { return add(Region::whole(tensor)); }

  /// Describes the archive at the end of `out`, whose size must be a multiple of the largest element size.
  void write(const Value& root, FileContent& out) const;
  [[nodiscard]] FileContent write(const Value& root) const;
  /// The archive itself. Each tensor must be all of a record that lies in memory.
  [[nodiscard]] std::string bytes_of(const Value& root, const Catalog& catalog) const;

 private:
  struct Storage {
    DType dtype;
    Dims shape;
    std::vector<Region> regions;
  };

  [[nodiscard]] Value rebuild_call(size_t index) const;

  const PicklePreamble* preamble_;
  std::vector<Storage> storages_;
};

/// Whether `torch.load` takes the tree under its default, `weights_only=True`.
[[nodiscard]] bool loads_with_weights_only(const Value& tree);

[[nodiscard]] Value torch_dtype(DType dtype);
[[nodiscard]] Value torch_size(const Dims& dims);
[[nodiscard]] Value torch_strided_layout();
/// How DCP and ShardedTensor describe a dense tensor's type, under a name that all versions of torch can load.
[[nodiscard]] Value torch_tensor_properties(DType dtype);
/// An instance of a class that is pickled the default way.
[[nodiscard]] Value instance_of(const Value& type, std::optional<Value> state);

}  // namespace reshard
