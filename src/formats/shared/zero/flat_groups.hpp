/// The flat tensors that a job of the new size will have, filled from the checkpoint. DeepSpeed's loader goes by
/// position alone, so these must be exactly what that job works out for itself.
#pragma once

#include <deque>

#include "codec/torch_writer.hpp"
#include "formats/format.hpp"
#include "formats/shared/zero/geometry.hpp"
#include "pytorch/flat_parts.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::zero {

class FlatGroups {
 public:
  /// It serves the ranks that have the same experts as `rank`, which without experts are all.
  FlatGroups(const Checkpoint& checkpoint, Value native, const Target& target, int rank, FlatParts& parts);

  [[nodiscard]] Value param_shapes() const;
  /// The saved config, changed to say what this layout rests on, so that the next reader is not misled.
  [[nodiscard]] Value config() const { return config_; }
  /// Sets all the entries of the wrapper's dict that depend on the rank or the world size.
  void fill(Value& wrapper, TorchWriter& archive, const StateDictWriter& whole, int rank) const;

 private:
  struct Flat {
    size_t group;
    std::vector<FlatParameter> members;
    int64_t degree = 1;
    std::vector<const Tensor*> masters;
    std::vector<FlatSlot> slots;
  };

  [[nodiscard]] std::vector<std::string> order_of(const std::vector<std::string>& saved, const Target& target) const;
  void add_flat(size_t group, std::vector<FlatParameter> members, int rank, FlatParts& parts);
  [[nodiscard]] int64_t position_of(const Flat& flat, int rank) const;
  [[nodiscard]] Value whole_members(TorchWriter& archive, const Flat& flat, const FlatSlot& slot, int rank) const;
  [[nodiscard]] Range range_of(const Flat& flat, int rank) const;
  [[nodiscard]] Value part(TorchWriter& archive, const Flat& flat, const std::vector<const Tensor*>& tensors, int rank,
                           bool is_trimmed) const;
  [[nodiscard]] Value inner_state(TorchWriter& archive, const StateDictWriter& whole, int rank) const;
  [[nodiscard]] Value step_of(size_t group, const StateDictWriter& whole) const;
  void fill_bookkeeping(Value& wrapper, int rank) const;

  const Checkpoint& checkpoint_;
  Value native_;
  Value config_;
  int64_t stage_;
  int64_t world_;
  std::vector<Flat> flats_;
  std::deque<Tensor> widened_;
};

/// A rank's pieces of the tensors in stage 3, each padded with zeros, as one flat tensor.
[[nodiscard]] Value add_pieces(TorchWriter& archive, const std::vector<const Tensor*>& tensors, int64_t world,
                               int rank);

}  // namespace reshard::zero
