/// Each chunk of a DCP folder is an archive of its own. This finds the data in it.
#pragma once

#include <map>
#include <mutex>

#include "codec/archive_twins.hpp"
#include "formats/shared/dcp/metadata.hpp"
#include "source/source.hpp"

namespace reshard::dcp {

/// A tensor chunk without its pickle, since there can be millions.
struct StoredChunk {
  View view;
  Record record;
  std::string memory;
  std::string unsupported;  ///< What it is, if it is no plain tensor.
  auto fields() { return std::tie(view, record, memory, unsupported); }
};

/// `file` is the whole data file.
[[nodiscard]] TorchArchive read_archive(const Item& item, const Chunk& chunk, const Window& file);

/// Gives the records of a compressed chunk their maker.
void unpack_when_needed(std::span<Record> records, const SourceFile& file, const Chunk& chunk, Catalog& catalog);

/// Parses the first chunk of each dtype and shape, and compares the others with it. All threads share it.
class ChunkReader {
 public:
  explicit ChunkReader(bool only_listed) : only_listed_(only_listed) {}
  [[nodiscard]] StoredChunk read(const Item& item, const Chunk& chunk, const Window& file);

 private:
  std::optional<StoredChunk> recognise(const Item& item, const Chunk& chunk, const Window& stored);
  void learn(const View& view, const Record& record, const Window& stored);

  bool only_listed_;
  std::mutex mutex_;
  std::map<std::pair<DType, Dims>, std::pair<View, ArchiveTwin>> known_;
};

/// Tells where a chunk's data lies without reading it, from one chunk of the same dtype, shape and length. That will do
/// for a listing or a plan, and not for moving data.
class ChunkExamples {
 public:
  /// True for the first chunk of each kind, which is to be read and given to `learn`.
  [[nodiscard]] bool asks_for(const Item& item, const Chunk& chunk);
  void learn(const Item& item, const Chunk& chunk, const SourceFile& file, const StoredChunk& stored);
  /// Nothing for a kind whose values are metadata, such as scalars, or that is compressed or no plain tensor.
  [[nodiscard]] std::optional<StoredChunk> place(const Item& item, const Chunk& chunk, const SourceFile& file) const;

 private:
  using Kind = std::tuple<DType, Dims, int64_t>;
  static Kind kind_of(const Item& item, const Chunk& chunk) {
    return {*item.dtype, chunk.box.shape, chunk.range.size()};
  }

  std::map<Kind, std::optional<StoredChunk>> examples_;  ///< Their records count from the start of the chunk.
};

}  // namespace reshard::dcp
