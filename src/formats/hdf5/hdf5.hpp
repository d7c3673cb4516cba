/// `checkpoint.h5`, our own interchange format. docs/formats/hdf5.md specifies it.
///
///     /model/NAME  /optimizer/NAME/SLOT  /working_copies/NAME  /attached/N  /files/NAME     one dataset per tensor
///     /description     a pickle that lists those, with all the other state
///     /crc32           the CRC-32 of each listed dataset, and then of the description
///
/// The HDF5 library only describes the file. It builds a skeleton with room for every dataset, whose bytes then become
/// extents like any other format's, so all ranks write the data, to any storage, without a parallel build of HDF5.
#pragma once

#include "formats/format.hpp"

namespace reshard::hdf5 {

inline constexpr int64_t version = 1;
inline constexpr const char* version_attribute = "reshard_version";
inline constexpr const char* description_path = "/description";
inline constexpr const char* crcs_path = "/crc32";

/// In a build without HDF5, `read` and `lay_out` say how to get it.
[[nodiscard]] bool is_built();

extern const Format format;

/// Those that would be the checkpoint.
[[nodiscard]] SourceFiles files_in(Source& source);
[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::hdf5
