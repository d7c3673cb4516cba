/// What the code of all the dialects shares.
#pragma once

#include "family/family.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::family {

/// Forward is to the hub.
void apply_rules(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config,
                 Direction direction, Catalog& catalog);
/// Applies the family's rules, and says so in a note.
void to_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config, Catalog& catalog);
/// The reverse, for `framework`. It first settles the training dtype and the tie, and throws if the tensors contradict
/// the config.
void from_hub(Checkpoint& checkpoint, const Family& family, Dialect dialect, const Value& config,
              std::string_view framework, Catalog& catalog, const AreEqual& are_equal);

/// Throws, and names those that would do, if the config's family has no such dialect.
[[nodiscard]] Family family_with(Dialect dialect, const Value& config);

[[nodiscard]] bool has_tensor(const Checkpoint& checkpoint, std::string_view name);
/// Throws if the model has no such matrix.
[[nodiscard]] int64_t length_of_matrix(const Checkpoint& checkpoint, std::string_view name, size_t axis);

}  // namespace reshard::family
