/// The files of SMP's version 1, sorted by their names.
#pragma once

#include <map>

#include "source/read_options.hpp"
#include "source/source.hpp"

namespace reshard::smp {

/// The files of one name, by their numbers.
using Series = std::map<Dims, const SourceFile*>;

/// Empty unless some file is marked as SMP's.
[[nodiscard]] std::vector<Series> find_series(Source& source, const std::string& folder);

/// For each pipeline stage, the checkpoints of its tensor-parallel ranks.
[[nodiscard]] std::vector<std::vector<Checkpoint>> read_partials(Source& source, const std::vector<Series>& all,
                                                                 const ReadOptions& options);

[[nodiscard]] bool has_sharded_data_parallel(Source& source, const std::string& folder);
[[nodiscard]] Checkpoint read_sharded_data_parallel(Source& source, const std::string& folder);

}  // namespace reshard::smp
