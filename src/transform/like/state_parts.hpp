/// Divides a trainer's state into the parts that are carried over one by one, and tells what each is.
#pragma once

#include "pytorch/tensor_tree.hpp"

namespace reshard {

struct StatePart {
  enum class Kind : std::uint8_t {
    plain,      ///< It must be under the same key on both sides.
    optional,   ///< It is carried over if it is, and no run goes wrong without it.
    of_job,     ///< It stays the template's.
    loader,     ///< The state of a data loader, which no other framework can use.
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
/// `other` is the state on the other side.
[[nodiscard]] std::vector<StatePart> parts_of_state(const Value& state, const Value& other, bool is_foreign);

/// Megatron's scheduler counts samples.
[[nodiscard]] inline bool counts_samples(const Value& scheduler) {
  return scheduler.has("num_steps") && scheduler.has("lr_decay_style");
}

[[nodiscard]] bool is_rng_key(const Value& key);

}  // namespace reshard
