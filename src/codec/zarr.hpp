/// The metadata of zarr 2 and 3, as far as Orbax writes it. All else is refused.
#pragma once

#include <optional>

#include "model/box.hpp"
#include "model/dtype.hpp"

namespace reshard::zarr {

/// Chunks form a grid. Each holds its full shape in row-major order, also at the array's edges.
struct Array {
  bool is_version_3 = false;
  DType dtype = DType::uint8;
  Dims shape;
  Dims chunk_shape;
  bool is_zstd = false;
  bool has_index = false;  ///< Each chunk ends in the index of its one inner chunk.
  bool fills_with_zeros = true;

  /// How many chunks lie along each axis.
  [[nodiscard]] Dims grid() const;
  /// The place of each chunk in the grid, in row-major order.
  [[nodiscard]] std::vector<Dims> positions() const;
  /// From the array's folder.
  [[nodiscard]] std::string key_of(const Dims& position) const;
};

[[nodiscard]] inline const char* metadata_key(bool is_version_3) { return is_version_3 ? "zarr.json" : ".zarray"; }
[[nodiscard]] Array parse_array(std::string_view json, bool is_version_3);

[[nodiscard]] bool has_dtype(DType dtype);
/// That of an uncompressed array in zarr 2.
[[nodiscard]] std::string plain_metadata(const Array& array);

inline constexpr int64_t index_bytes = 20;
/// Where the data lies in a chunk that has `room` bytes before its index. Nothing if it was left out.
[[nodiscard]] std::optional<Range> parse_index(std::string_view index, int64_t room);

}  // namespace reshard::zarr
