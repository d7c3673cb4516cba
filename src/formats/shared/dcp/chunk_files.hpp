/// The files of a DCP folder, for items that are cut in any way.
#pragma once

#include <memory>

#include "formats/shared/dcp/metadata.hpp"
#include "model/layout.hpp"

namespace reshard::dcp {

/// Chunks are asked for file by file, since all of them together may not fit in memory.
class ChunkedItems {
 public:
  virtual ~ChunkedItems() = default;

  /// One for each of the layout's shards, and maybe one more that all of them need.
  [[nodiscard]] virtual int files() const = 0;
  [[nodiscard]] virtual size_t count() const = 0;
  /// Without its chunks.
  [[nodiscard]] virtual Item item(size_t index) const = 0;
  [[nodiscard]] virtual std::vector<Box> boxes_in(size_t index, int file) const = 0;
  /// Describes the archive of one chunk at the end of `file`. Its length must follow from the item and the box's shape.
  virtual void write(size_t index, const Box& box, FileContent& file) const = 0;
  /// If that archive has just one region, and its other bytes follow from the region's dtype and shape: the region.
  [[nodiscard]] virtual std::optional<Region> plain_region(size_t /*index*/, const Box& /*box*/) const {
    return std::nullopt;
  }
};

/// Adds the data files and the metadata.
void add_chunk_files(Layout& layout, const std::string& folder, const std::shared_ptr<const ChunkedItems>& items);

}  // namespace reshard::dcp
