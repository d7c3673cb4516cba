/// The tree that `/description` holds: a checkpoint without the values of its tensors.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::hdf5 {

struct Dataset {
  std::string path;
  const Tensor* tensor = nullptr;
  std::string same_as;  ///< For a tied weight: the path of its first name, to which it is a hard link.
};

/// In the order of the description's `tensors`.
[[nodiscard]] std::vector<Dataset> datasets_of(const Checkpoint& checkpoint);

[[nodiscard]] std::string pickle_description(const Checkpoint& checkpoint, const std::vector<Dataset>& datasets);
[[nodiscard]] Value unpickle_description(std::string_view bytes);

/// An entry of `tensors`, without its pieces.
[[nodiscard]] Tensor tensor_of_entry(const Value& entry);
/// Whether one who wants only these parts has a use for the entry's values.
[[nodiscard]] bool is_wanted(const Value& entry, Parts parts);

/// `tensors` is parallel to the description's.
[[nodiscard]] Checkpoint checkpoint_of(const Value& description, std::vector<Tensor> tensors);

}  // namespace reshard::hdf5
