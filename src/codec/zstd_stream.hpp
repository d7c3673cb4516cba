/// zstd frames as made bytes: they are unpacked as they are needed, and never stored.
#pragma once

#include "storage/input_files.hpp"

namespace reshard {

/// What a parser needs of a stream, which was unpacked once to find it.
struct StreamEnds {
  int64_t size = 0;
  std::string head;
  std::string tail;
};

/// Keeps `kept_bytes` of each end. Throws if the stream is damaged, or grows past `most_bytes`.
[[nodiscard]] StreamEnds unpack_zstd_ends(const Window& packed, int64_t kept_bytes, int64_t most_bytes);

/// All that `packed` unpacks to. Throws if it is damaged, or grows past `most_bytes`.
[[nodiscard]] std::string unpack_zstd(std::string_view packed, int64_t most_bytes);

/// An array whose chunks are each one stream.
struct ChunkedArray {
  std::string name;
  int64_t chunks_across = 1;  ///< How many of them one of its rows can pass through.
};

/// A chunk of that array, which must unpack to exactly `size` bytes.
[[nodiscard]] std::shared_ptr<const Maker> zstd_chunk_maker(RecordId packed, int64_t packed_bytes, int64_t size,
                                                            std::shared_ptr<const ChunkedArray> array);

/// The first `size` bytes of what a record of `packed_bytes` unpacks to.
[[nodiscard]] std::shared_ptr<const Maker> zstd_maker(RecordId packed, int64_t packed_bytes, int64_t size);

}  // namespace reshard
