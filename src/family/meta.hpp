/// Meta's code for Llama, and its `params.json`.
#pragma once

#include "transform/rules/rules.hpp"

namespace reshard::family {

inline constexpr std::string_view meta_params_name = "params.json";
inline constexpr const char* meta_embedding = "tok_embeddings.weight";

struct MetaParams {
  /// Throws if the checkpoint has no such file, or if a size in it is no positive number.
  [[nodiscard]] static MetaParams of(const Checkpoint& checkpoint, const Catalog& catalog);

  [[nodiscard]] int64_t count(const char* key) const;
  /// Without the repeats that `for_ranks` has made.
  [[nodiscard]] int64_t key_value_heads() const;
  /// Meta's code needs a key-value head for each rank, so it is told of the repeated ones as if they were distinct.
  [[nodiscard]] MetaParams for_ranks(int64_t ranks) const;
  [[nodiscard]] int64_t head_size() const {
    return all.has("head_dim") ? count("head_dim") : count("dim") / count("n_heads");
  }
  /// How its tensors are split: by the user's rules, and then by the built-in ones.
  [[nodiscard]] Rules split_rules(int64_t embedding_axis, const Value& own_rules) const;

  Value all;
};

[[nodiscard]] bool is_key_or_value(const std::string& name);

/// Makes a config.json from params.json if there is none.
void from_meta(Checkpoint& checkpoint, Catalog& catalog);
/// Returns the params that the config stands for, or None for a checkpoint that has Meta's names and params.json.
[[nodiscard]] Value to_meta(Checkpoint& checkpoint, bool has_names, Catalog& catalog, const AreEqual& are_equal);

}  // namespace reshard::family
