/// What the writers of the layouts share.
#pragma once

#include <memory>

#include "formats/format.hpp"
#include "formats/megatron/groups.hpp"

namespace reshard::megatron {

/// The job that will load a prepared checkpoint. The descriptions of its files point into it.
struct Job {
  Job(const Checkpoint& prepared, const Target& target);

  /// `args`, the iteration and the trainer's state, whose tensors are the checkpoint's attached ones.
  [[nodiscard]] Value common() const;
  /// From version 3.1 on, a flat buffer is known by a text, and not by a pair of types.
  [[nodiscard]] bool has_text_keys() const;
  [[nodiscard]] bool is_of_nemo() const { return checkpoint.native.at("layout") == "nemo"; }
  [[nodiscard]] bool has_optimizer() const { return !checkpoint.main().optimizer().empty(); }

  const Checkpoint& checkpoint;
  const Catalog& catalog;
  const Distribution distribution;
  const Grid& grid = distribution.grid;
  const JobGroups groups;
  const std::optional<int64_t> iteration;  ///< Nothing for a release.
  /// The model's entries that are no weights: the source's, and None for any other that Megatron's loader will ask for.
  Value extras;
};

void add_legacy_files(Layout& layout, const std::shared_ptr<const Job>& job);
void add_fsdp_files(Layout& layout, const std::shared_ptr<const Job>& job);
void add_dist_files(Layout& layout, const std::string& folder, const std::shared_ptr<const Job>& job);

}  // namespace reshard::megatron
