/// params.json, and transformers' config.json.
#pragma once

#include "model/checkpoint.hpp"

namespace reshard::meta {

struct Params {
  /// Throws if the checkpoint has no such file, or if a size in it is no positive number.
  [[nodiscard]] static Params of(const Checkpoint& checkpoint, const Catalog& catalog);
  /// Throws for a model that Meta's code cannot run.
  [[nodiscard]] static Params from_config(const Value& config, Notes& notes);

  /// The sizes that params.json leaves out are those of the tensors, which have Meta's names.
  [[nodiscard]] Value to_config(Checkpoint& checkpoint, const Catalog& catalog) const;

  [[nodiscard]] int64_t count(const char* key) const;
  /// Without the repeats that `for_ranks` has made.
  [[nodiscard]] int64_t key_value_heads() const;
  /// Meta's code needs a key-value head for each rank, so it is told of the repeated ones as if they were distinct.
  [[nodiscard]] Params for_ranks(int64_t ranks) const;
  [[nodiscard]] int64_t head_size() const {
    return all.has("head_dim") ? count("head_dim") : count("dim") / count("n_heads");
  }

  Value all;
};

[[nodiscard]] bool is_key_or_value(const std::string& name);

}  // namespace reshard::meta
