/// A model's tensors in one file, or in numbered files with an index, as transformers names them.
#pragma once

#include "model/layout.hpp"

namespace reshard {

enum class Container : std::uint8_t { safetensors, torch };

/// All the names that a model's files can have. A loader takes the first that it finds, so no older one may stay.
inline constexpr const char* weight_files_glob =
    "@(model?(-+([0-9])-of-+([0-9])).safetensors|pytorch_model?(-+([0-9])-of-+([0-9])).bin)?(.index.json)";

/// A file has at most `most_bytes` of tensors, 5 GB by default, unless it has just one. The last file is the marker.
void add_weight_files(Layout& layout, const std::vector<const Tensor*>& tensors, std::optional<int64_t> most_bytes,
                      Container container);

}  // namespace reshard
