/// The CRCs of a layout's files, without writing them.
#pragma once

#include "pipeline/outcome.hpp"
#include "pipeline/site.hpp"
#include "run/write_job.hpp"

namespace reshard {

/// Collective. Moves the data of a partition into `parts.files`, and checks what it has read of the source.
/// Returns what each rank has come to, by rank.
[[nodiscard]] std::vector<Progress> move_data(const Site& site, const WriteJob::Parts& parts, Outcome& outcome,
                                              int64_t held_bytes = 0);

/// Adds up the shares of the ranks of one site.
[[nodiscard]] std::vector<uint32_t> crcs_from(const std::vector<Progress>& by_rank, const std::vector<int>& ranks,
                                              size_t files);

/// Collective. The CRC of each chosen file as it would be written, and 0 for the others.
[[nodiscard]] std::vector<uint32_t> crcs_as_planned(const Site& site, const std::vector<bool>& chosen,
                                                    Outcome& outcome);

/// Collective. The same of the files that lie under `folder`, as the storage gives them.
[[nodiscard]] std::vector<uint32_t> crcs_as_stored(const Site& site, const std::vector<bool>& chosen,
                                                   const std::string& folder);

}  // namespace reshard
