/// Compressed streams. They have no random access, so each is unpacked once into the scratch folder.
#pragma once

#include <string>

#include "storage/input_files.hpp"

namespace reshard {

/// Unpacks a raw deflate stream into scratch, and refuses to let it grow past `size`, which it must reach.
[[nodiscard]] Window inflate_to_scratch(const Window& packed, int64_t size);

/// The same, into memory.
[[nodiscard]] std::string inflate_to_memory(const Window& packed, int64_t size);

/// Whether a file starts as those of gzip, bzip2, xz, lzma, lz4, lzop or zstd do.
[[nodiscard]] bool looks_compressed(std::string_view head);
[[nodiscard]] Window decompress_to_scratch(const Window& file);

}  // namespace reshard
