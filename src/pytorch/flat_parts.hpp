/// Parameters laid end to end, as FSDP and ZeRO keep them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard {

/// The regions that hold the elements `range` of the concatenated tensors. What lies past their end is left out.
[[nodiscard]] std::vector<Region> regions_of_concatenation(std::span<const Tensor* const> tensors, Range range);

/// One slot of the state of a flat parameter.
struct FlatSlot {
  std::string name;
  std::vector<const Tensor*> members;  ///< One for each parameter.
  bool per_element = false;            ///< If not, all the members have one value, and the first stands for them.
};

/// Looks tensors up for a writer that has an arrangement to fill, and finds those that the arrangement has no place
/// for.
class FlatParts {
 public:
  FlatParts(const Checkpoint& checkpoint, const Catalog& catalog);

  /// Throws if the model lacks the tensor, or has it in another shape.
  const Tensor& weight(const std::string& name, const Dims* shape = nullptr);
  /// The state of parameters that share a flat tensor. Throws unless they have the same slots, and equal counters.
  std::vector<FlatSlot> slots(std::span<const std::string> names, std::span<const Dims> shapes);
  /// Throws if a tensor was never asked for, unless it is another name of a tied weight.
  void check_all_placed(std::string_view format) const;

 private:
  const Checkpoint& checkpoint_;
  const Catalog& catalog_;
  TensorIndex model_;
  std::unordered_map<std::string, std::vector<const Tensor*>> slots_;
  std::unordered_map<const Tensor*, bool> placed_;
};

}  // namespace reshard
