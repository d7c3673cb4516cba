/// The safetensors container.
///
///     u64 N | N bytes of JSON: {name: {dtype, shape, data_offsets: [begin, end]}, "__metadata__": {...}} | data
///
/// Offsets count from the end of the JSON, and the ranges tile the data exactly. There is no checksum.
/// Specification: https://github.com/huggingface/safetensors#format
#pragma once

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "codec/torch_archive.hpp"
#include "model/layout.hpp"

namespace reshard {

struct SafetensorsFile {
  std::vector<std::string> names;  ///< In the header's order, and parallel to `stored.views`.
  StoredViews stored;
  Value metadata;

  auto fields() { return std::tie(names, stored, metadata); }
};

/// Goes by the first bytes, so that a file that was cut short is still recognised.
[[nodiscard]] bool looks_like_safetensors(std::string_view head);

/// `file_crc` is the CRC-32 of the whole file, where something else records it, or 0.
[[nodiscard]] SafetensorsFile read_safetensors(const Window& file, uint32_t file_crc = 0);

/// The header keeps the order of `tensors`. The data goes by falling element size, which aligns every tensor.
[[nodiscard]] FileContent describe_safetensors(const std::vector<std::pair<std::string, const Tensor*>>& tensors);

}  // namespace reshard
