/// Divides a trainer's state into the parts that are carried over one by one, and tells what each is.
#pragma once

#include "pytorch/tensor_tree.hpp"

namespace reshard {

struct StatePart {
  enum class Kind : std::uint8_t {
    plain,      ///< It must be under the same key on both sides.
    optional,   ///< It is carried over if it is, and no run goes wrong without it.
    step,       ///< The number of steps taken.
    total,      ///< A count that grows by the same amount with each step, such as that of samples.
    scheduler,  ///< The state dict of a learning-rate scheduler.
    timestamp,  ///< Composer's counters.
  };

  TreePath path;
  Value value;
  Kind kind;
};

/// Leaves out what is empty, and what belongs to the job that saved it, such as its world size or its RNG state.
[[nodiscard]] std::vector<StatePart> parts_of_state(const Value& state);

[[nodiscard]] bool is_rng_key(const Value& key);

}  // namespace reshard
