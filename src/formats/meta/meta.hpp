/// Meta's own files of Llama.
///
///     consolidated.00.pth, ...    one flat dict of slices for each tensor-parallel rank
///     params.json                 dim, n_layers, n_heads, n_kv_heads and so on
///
/// With more ranks than key-value heads, each head is on several. The `native` of such a checkpoint has
/// `embedding_axis`, along which the embedding is split, if there were several ranks to tell.
#pragma once

#include <array>

#include "formats/format.hpp"

namespace reshard::meta {

inline constexpr std::string_view format_name = "meta";
inline constexpr int64_t native_version = 1;
inline constexpr const char* file_glob = "consolidated.+([0-9]).pth";

inline constexpr std::array settings{
    Setting{"tp", "N", "the number of files"},
    Setting{"embedding-axis", "0|1", "how the embedding is split: 0 for Llama 3's code, 1 for Llama 2's"}};

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// Gives the checkpoint its params.json, and casts it to the training dtype.
void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection);

[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::meta
