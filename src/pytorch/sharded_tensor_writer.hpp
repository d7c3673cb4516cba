/// Pickles ShardedTensors, in the form that `distributed_tensor.hpp` describes.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "codec/torch_writer.hpp"

namespace reshard {

/// Tensors are cut along axis 0, as FSDP cuts them. Tensors of one shape share their list of all
/// shards, and those lists are pickled once for all the files.
class ShardedTensorWriter {
 public:
  ShardedTensorWriter(std::span<const Tensor* const> tensors, int world);

  /// What each file's `TorchWriter` must be made with.
  [[nodiscard]] const PicklePreamble& preamble() const { return *preamble_; }
  /// Adds a rank's rows of one of the tensors. One without axes cannot be cut, and is added whole.
  [[nodiscard]] Value add(TorchWriter& archive, const Tensor& tensor, int rank) const;

 private:
  struct Shared {
    Value metadata;
    Value spec;
  };

  [[nodiscard]] Box rows_of(const Tensor& tensor, int rank) const;
  [[nodiscard]] Value placement(int rank) const;

  int world_;
  Value device_;
  std::map<std::pair<DType, Dims>, Shared> shared_;
  std::optional<PicklePreamble> preamble_;
};

}  // namespace reshard
