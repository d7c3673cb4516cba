/// One role's folder, for `<world>` ranks. Any kind of file may be absent for all ranks.
///
///     model_world_size_<world>_rank_<rank>.pt        DTensors, but plain tensors from FSDP1 on one rank
///     optim_world_size_<world>_rank_<rank>.pt        keyed by position; DTensors from FSDP2, slices from FSDP1
///     extra_state_world_size_<world>_rank_<rank>.pt  `lr_scheduler` and `rng`
///     fsdp_config.json
///     huggingface/                                   the config and the tokenizer
///
/// A role's account is a dict:
///
///     config                         that of fsdp_config.json, or None
///     model, optimizer               the sharding of each kind of file, as in row_shards.hpp, or None
///     is_plain                       the model has no DTensors
///     model_keys, optimizer_keys     as `StateDictReader` gives them
///     flat                           for FSDP1's optimizer, as in flat_optimizer.hpp
///     has_extra_state
#pragma once

#include "formats/format.hpp"
#include "pytorch/rank_files.hpp"
#include "storage/path.hpp"

namespace reshard::verl {

inline constexpr std::string_view config_name = "fsdp_config.json";
inline constexpr std::string_view model_folder = "huggingface";
inline constexpr const char* rank_files = "@(model|optim|extra_state)_world_size_+([0-9])_rank_+([0-9]).pt";

[[nodiscard]] inline std::string folder_of_role(const std::string& step, const std::string& role) {
  return role.empty() ? step : join_path(step, role);
}
[[nodiscard]] RankedName files_of_kind(const std::string& folder, std::string_view kind, int64_t world);

[[nodiscard]] bool is_role(Source& source, const std::string& folder);
/// Its `native` is the role's account. It has no side files.
[[nodiscard]] Checkpoint read_role(Source& source, const std::string& folder, const ReadOptions& options);
void add_role_files(Layout& layout, const std::string& folder, const std::shared_ptr<const Checkpoint>& role,
                    const Value& account, const Target& target);

/// Puts a role into the `state` of a checkpoint, and takes it out again.
void nest_role(Checkpoint& checkpoint, const std::string& name, const Checkpoint& role, const Catalog& catalog);
[[nodiscard]] Checkpoint nested_role(const Checkpoint& checkpoint, const std::string& name, Catalog& catalog);

}  // namespace reshard::verl
