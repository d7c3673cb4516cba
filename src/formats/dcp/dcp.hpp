/// PyTorch's distributed checkpoint as a format of its own. Other formats have its files too, so `shared/dcp/` reads
/// and writes them.
#pragma once

#include "formats/format.hpp"
#include "formats/shared/dcp/folders.hpp"

namespace reshard::dcp {

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

/// The one file of `format_utils.dcp_to_torch_save`, for a checkpoint that was read as one tree. It takes the setting
/// `name`.
extern const Format torch_save_output;

}  // namespace reshard::dcp
